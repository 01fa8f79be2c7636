"""PaddleJob: collective with workers alone, and parameter-server with Masters."""

from collections.abc import Iterator

from slipway.api.kubeflow import PaddleJobSpec
from slipway.errors import Problem
from slipway.kube.objects import Json
from slipway.training.gang.containers import add_env
from slipway.training.gang.model import Replica
from slipway.training.kubeflow.framework import Framework, Job, Placement, Wiring, first_role

_OWN_ADDRESS = {"fieldRef": {"fieldPath": "status.podIP"}}


def _wire(pod: Json, placement: Placement[PaddleJobSpec], replica: Replica) -> None:
    job = placement.job
    lead_role = first_role(job)
    lead = placement.address(lead_role, 0)
    leads = replica.role.name == lead_role and replica.number == 0
    env: dict[str, object] = {"PYTHONUNBUFFERED": 1, "PADDLE_JOB_ID": job.name, "PADDLE_NNODES": job.size}
    if leads:
        # The launcher takes the lead only if the address that it is given is its own.
        env |= {"POD_IP_DUMMY": _OWN_ADDRESS, "PADDLE_MASTER": f"$(POD_IP_DUMMY):{lead.port}"}
    else:
        env["PADDLE_MASTER"] = str(lead)
    if lead_role == "Master":
        env["PADDLE_SERVER_NUM" if replica.role.name == "Master" else "PADDLE_TRAINER_NUM"] = "1"
    if not placement.observed.backend.has_pod_network:
        env["POD_IP"] = lead.host
    for container in pod["containers"]:
        add_env(container, env)


def _check(job: Job[PaddleJobSpec]) -> Iterator[Problem]:
    if job.spec.elastic_policy is not None:
        yield Problem(("spec", "elasticPolicy"), "has no effect on a PaddleJob", "remove it", warning=True)


PADDLE = Framework(
    kind="PaddleJob",
    spec=PaddleJobSpec,
    roles=("Master", "Worker"),
    main_container="paddle",
    restart_policy="OnFailure",
    wiring=Wiring(port_name="master", port=36543, wire=_wire),
    check=_check,
    scalable=True,
    labels_lead_worker=False,
)
