"""JAXJob: workers alone, of which the first is the coordinator."""

from slipway.api.kubeflow import JAXJobSpec
from slipway.kube.objects import Json
from slipway.training.gang.containers import add_env
from slipway.training.gang.model import Replica
from slipway.training.kubeflow.framework import Framework, Placement, Wiring


def _wire(pod: Json, placement: Placement[JAXJobSpec], replica: Replica) -> None:
    coordinator = placement.address("Worker", 0)
    env = {
        "PYTHONUNBUFFERED": 1,
        "COORDINATOR_PORT": coordinator.port,
        "COORDINATOR_ADDRESS": coordinator.host,
        "NUM_PROCESSES": placement.job.size,
        "PROCESS_ID": replica.number,
    }
    if not placement.observed.backend.has_pod_network:
        # Otherwise the coordinator listens on every interface.
        env["JAX_COORDINATOR_BIND_ADDRESS"] = str(coordinator)
    for container in pod["containers"]:
        add_env(container, env)


JAX = Framework(
    kind="JAXJob",
    spec=JAXJobSpec,
    roles=("Worker",),
    main_container="jax",
    restart_policy="Never",
    wiring=Wiring(port_name="jaxjob-port", port=6666, wire=_wire, port_variables=["COORDINATOR_PORT"]),
    scalable=True,
)
