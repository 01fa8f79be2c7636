"""The MPI Operator's launcher is a batch Job. After a take-over we follow it, and start no second one."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from slipway.kube.objects import BATCH_JOB, ChildMetadata, Json, SelectedObject
from slipway.kube.pods import Pod, PodStatus
from slipway.planning.observed import Observed
from slipway.training.gang.model import Gang, OnFailure, StoredProgress
from slipway.training.mpi.job import LAUNCHER, MpiJob


def follow_launcher(
    job: MpiJob, gang: Gang, progress: StoredProgress, observed: Observed
) -> tuple[Gang, StoredProgress, Mapping[str, Pod]]:
    """Show the planner an inherited launcher Job as if it were the launcher's pod."""
    job_state = progress.job_state
    if not job_state.inherited or progress.phase.finished:
        return gang, progress, observed.pods
    launcher = _launcher(job, observed)
    conditions = _true_conditions(launcher) if launcher else {}
    has_ended = "Complete" in conditions or "Failed" in conditions
    is_of_an_earlier_attempt = job_state.attempt > 0
    # A Job that was suspended stays so, since its operator has gone.
    if launcher is None or "Suspended" in conditions or (is_of_an_earlier_attempt and has_ended):
        return gang, replace(progress, job_state=structs.replace(job_state, inherited=False)), observed.pods
    if is_of_an_earlier_attempt:
        admission_wait = (
            f"the MPI Operator's launcher is still there; run `kubectl delete job {job.launcher}`"
        )
        return replace(gang, admission_wait=admission_wait), progress, observed.pods
    # That Job does the launcher's retrying and timing.
    roles = [
        replace(role, on_failure=OnFailure.FAIL, role_limits=None) if role.name == LAUNCHER else role
        for role in gang.roles
    ]
    metadata = ChildMetadata(job.launcher, launcher.metadata.namespace, launcher.metadata.uid)
    stand_in = Pod(metadata, _as_pod_status(launcher, conditions))
    return replace(gang, roles=roles), progress, {**observed.pods, job.launcher: stand_in}


def _true_conditions(launcher: SelectedObject) -> dict[str, Json]:
    conditions = launcher.status.get("conditions", ())
    return {condition["type"]: condition for condition in conditions if condition["status"] == "True"}


def _as_pod_status(launcher: SelectedObject, conditions: Mapping[str, Json]) -> PodStatus:
    if failed := conditions.get("Failed"):
        return PodStatus("Failed", failed.get("reason", ""), failed.get("message", ""))
    if "Complete" in conditions:
        return PodStatus("Succeeded")
    return PodStatus("Running" if launcher.status.get("active") else "Pending")


def _launcher(job: MpiJob, observed: Observed) -> SelectedObject | None:
    for batch_job in observed.lookup.members(BATCH_JOB, job.workload.metadata.namespace):
        owner = batch_job.metadata.controller
        if batch_job.metadata.name == job.launcher and owner and owner.uid == job.workload.metadata.uid:
            return batch_job
    return None
