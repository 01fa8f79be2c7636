"""The MPI Operator's launcher is a batch Job. After a take-over we follow it, and start no second one."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from slipway.kube.objects import BATCH_JOB, ChildMetadata, Pod, PodStatus, SelectedObject
from slipway.planning.observed import Observed
from slipway.training.gang.model import Gang, OnFailure, StoredProgress
from slipway.training.mpi.job import LAUNCHER, MpiJob


def follow_launcher(
    job: MpiJob, gang: Gang, progress: StoredProgress, observed: Observed
) -> tuple[Gang, StoredProgress, Mapping[str, Pod]]:
    job_state = progress.job_state
    if not job_state.inherited or progress.phase.finished:
        return gang, progress, observed.pods
    found = _launcher(job, observed)
    true = {
        each["type"]: each
        for each in (found.status.get("conditions", ()) if found else ())
        if each["status"] == "True"
    }
    ended = true.keys() & {"Complete", "Failed"}
    # One that was suspended stays so, since its operator has gone.
    if found is None or "Suspended" in true or (job_state.attempt and ended):
        return gang, replace(progress, job_state=structs.replace(job_state, inherited=False)), observed.pods
    if job_state.attempt:
        admission_wait = (
            f"the MPI Operator's launcher is still there; run `kubectl delete job {job.launcher}`"
        )
        return replace(gang, admission_wait=admission_wait), progress, observed.pods
    if failed := true.get("Failed"):
        status = PodStatus("Failed", failed.get("reason", ""), failed.get("message", ""))
    else:
        status = PodStatus("Succeeded" if ended else "Running" if found.status.get("active") else "Pending")
    # That Job does the launcher's retrying and timing.
    roles = [
        replace(role, on_failure=OnFailure.FAIL, role_limits=None) if role.name == LAUNCHER else role
        for role in gang.roles
    ]
    stand_in = Pod(ChildMetadata(job.launcher, found.metadata.namespace, found.metadata.uid), status)
    return replace(gang, roles=roles), progress, {**observed.pods, job.launcher: stand_in}


def _launcher(job: MpiJob, observed: Observed) -> SelectedObject | None:
    for each in observed.lookup.members(BATCH_JOB, job.workload.metadata.namespace):
        owner = each.metadata.controller
        if each.metadata.name == job.launcher and owner and owner.uid == job.workload.metadata.uid:
            return each
    return None
