"""TFJob: every replica type, both success policies, and dynamic workers."""

from collections.abc import Iterator

import msgspec

from slipway.api.kubeflow import TFJobSpec
from slipway.errors import Problem
from slipway.kube.crds import rule
from slipway.kube.objects import Json
from slipway.training.gang.containers import add_env
from slipway.training.gang.model import Goal, Need, Replica
from slipway.training.kubeflow.framework import Framework, Job, Placement

TFJob = Job[TFJobSpec]

_ROLES = ("Chief", "Master", "PS", "Worker", "Evaluator")


def _lead(job: TFJob) -> str:
    return next((role for role in ("Chief", "Master") if job.count(role)), "Worker")


def _success(job: TFJob) -> list[list[Goal]]:
    lead = _lead(job)
    first_is_enough = lead == "Worker" and job.spec.success_policy != "AllWorkers"
    return (
        [[Goal(lead, Need.FIRST_SUCCEEDED if first_is_enough else Need.ALL_SUCCEEDED)]]
        if job.count(lead)
        else []
    )


def _wire(pod: Json, placement: Placement[TFJobSpec], me: Replica) -> None:
    job = placement.job
    domain = placement.observed.settings.cluster_domain
    if sum(map(job.count, _ROLES)) == 1:
        return
    suffix = f".{job.workload.metadata.namespace}.svc" + (f".{domain}" if domain else "")

    def addresses(role: str, numbers: range | list[int]) -> list[str]:
        return [str(placement.address(role, number, suffix=suffix)) for number in numbers]

    role = me.role.name
    task = {"type": me.role.name.lower(), "index": me.number}
    config: Json
    if not job.spec.enable_dynamic_worker:
        cluster = {
            name.lower(): addresses(name, range(job.count(name))) for name in sorted(job.roles, key=str.lower)
        }
        config = {"cluster": cluster, "task": task, "environment": "cloud"}
    elif role == "Worker":
        # No worker knows another, so that they can come and go.
        servers = addresses("PS", range(job.count("PS"))) if "PS" in job.roles else None
        config = {
            "cluster": {"worker": {me.number: addresses(role, [me.number])[0]}, "ps": servers},
            "task": task,
        }
    else:
        config = {
            "cluster": {"worker": {}, "ps": addresses(role, [me.number] if role == "PS" else [])},
            "task": task,
        }
    add_env(job.main_container(pod), {"TF_CONFIG": msgspec.json.encode(config).decode()})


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
    port_name="tfjob-port",
    port=2222,
    restart_policy="Never",
    lead=_lead,
    success=_success,
    wire=_wire,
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
