"""JAXJob."""

from slipway.api.kubeflow import JAXJobSpec
from slipway.kube.objects import Json
from slipway.training.gang.containers import add_env
from slipway.training.gang.model import Replica
from slipway.training.kubeflow.framework import Framework, Placement


def _wire(pod: Json, placement: Placement[JAXJobSpec], me: Replica) -> None:
    coordinator = placement.address("Worker", 0)
    env = {
        "PYTHONUNBUFFERED": 1,
        "COORDINATOR_PORT": coordinator.port,
        "COORDINATOR_ADDRESS": coordinator.host,
    }
    env |= {"NUM_PROCESSES": placement.job.size, "PROCESS_ID": me.number}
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
    port_name="jaxjob-port",
    port=6666,
    port_variables=["COORDINATOR_PORT"],
    restart_policy="Never",
    wire=_wire,
    scalable=True,
)
