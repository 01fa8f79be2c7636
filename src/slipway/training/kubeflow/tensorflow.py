"""TFJob: every replica type, both success policies, and dynamic workers."""

from collections.abc import Iterable, Iterator

import msgspec

from slipway.api.kubeflow import TFJobSpec
from slipway.errors import Problem
from slipway.kube.crds import rule
from slipway.kube.objects import Json
from slipway.training.gang.containers import add_env
from slipway.training.gang.model import Goal, Need, Replica
from slipway.training.kubeflow.framework import Framework, Job, Placement, Wiring

TFJob = Job[TFJobSpec]

_ROLES = ("Chief", "Master", "PS", "Worker", "Evaluator")


def _lead(job: TFJob) -> str:
    return next((role for role in ("Chief", "Master") if job.count(role)), "Worker")


def _success(job: TFJob) -> list[list[Goal]]:
    lead = _lead(job)
    if not job.count(lead):
        return []
    first_is_enough = lead == "Worker" and job.spec.success_policy != "AllWorkers"
    return [[Goal(lead, Need.FIRST_SUCCEEDED if first_is_enough else Need.ALL_SUCCEEDED)]]


def _wire(pod: Json, placement: Placement[TFJobSpec], replica: Replica) -> None:
    job = placement.job
    if sum(map(job.count, _ROLES)) == 1:
        # A job of one replica is not distributed, and gets no TF_CONFIG.
        return
    task = {"type": replica.role.name.lower(), "index": replica.number}
    if job.spec.enable_dynamic_worker:
        config: Json = {"cluster": _sparse_cluster(placement, replica), "task": task}
    else:
        config = {"cluster": _whole_cluster(placement), "task": task, "environment": "cloud"}
    add_env(job.main_container(pod), {"TF_CONFIG": msgspec.json.encode(config).decode()})


def _whole_cluster(placement: Placement[TFJobSpec]) -> Json:
    job = placement.job
    roles = sorted(job.roles, key=str.lower)
    return {role.lower(): _addresses(placement, role, range(job.count(role))) for role in roles}


def _sparse_cluster(placement: Placement[TFJobSpec], replica: Replica) -> Json:
    """No worker is told of another, so that workers can come and go."""
    job = placement.job
    role = replica.role.name
    if role == "Worker":
        servers = _addresses(placement, "PS", range(job.count("PS"))) if "PS" in job.roles else None
        return {"worker": {replica.number: _addresses(placement, role, [replica.number])[0]}, "ps": servers}
    return {"worker": {}, "ps": _addresses(placement, role, [replica.number]) if role == "PS" else []}


def _addresses(placement: Placement[TFJobSpec], role: str, numbers: Iterable[int]) -> list[str]:
    suffix = f".{placement.job.workload.metadata.namespace}.svc"
    if domain := placement.observed.settings.cluster_domain:
        suffix += f".{domain}"
    return [str(placement.address(role, number, suffix=suffix)) for number in numbers]


def _check(job: TFJob) -> Iterator[Problem]:
    if "Chief" in job.roles and "Master" in job.roles:
        yield Problem(job.path("Master"), "Master is the older name of Chief, and both are set", "keep one")
    if job.spec.success_policy and _lead(job) != "Worker":
        cause = f"has no effect, because {_lead(job)} decides when the job has succeeded"
        yield Problem(("spec", "successPolicy"), cause, "remove it", warning=True)


TENSORFLOW = Framework(
    kind="TFJob",
    spec=TFJobSpec,
    roles=_ROLES,
    main_container="tensorflow",
    restart_policy="Never",
    wiring=Wiring(port_name="tfjob-port", port=2222, wire=_wire),
    lead=_lead,
    success=_success,
    check=_check,
    rules=(
        rule(
            "!has(self.tfReplicaSpecs.Chief) || !has(self.tfReplicaSpecs.Master)",
            "set Chief or Master, not both",
        ),
    ),
    open_roles=True,
    servers=["PS"],
    carries_on_without=lambda job, role: role == "Worker" and job.spec.enable_dynamic_worker,
)
