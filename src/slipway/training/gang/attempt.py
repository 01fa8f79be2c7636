"""Takes stock of a gang's current attempt: what its pods have done, and which timers are running."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from slipway.api.job_state import Failure, JobState
from slipway.kube.pods import Pod
from slipway.planning import diagnosis
from slipway.planning.observed import LogActivity
from slipway.training.gang import limits, recovery, repeats
from slipway.training.gang.evidence import ONE_FAILURE
from slipway.training.gang.model import Gang
from slipway.training.gang.replicas import ReplicaStates, classify_replicas
from slipway.training.gang.timing import later


@dataclass(frozen=True)
class Attempt:
    """One run of a gang's replicas, as it stands now. Each restart of the gang, or suspension, ends one."""

    gang: Gang
    now: datetime
    pods: Mapping[str, Pod]
    replicas: ReplicaStates
    # Already brought up to date with what the pods show.
    job_state: JobState
    log_activity: LogActivity | None
    # In a gang that restarts together, the failure that calls for a restart.
    restart_cause: Failure | None
    # Where the failures that this pass records began, if their logs have been read.
    cause: Failure | None
    # The whole job's, and those of the roles that have their own.
    deadline: datetime | None
    role_deadlines: Mapping[str, datetime]
    # When every replica must be running.
    start_due: datetime | None
    # When the gang will have been silent for too long.
    stall_due: datetime | None


def observe_attempt(
    gang: Gang,
    stored: JobState,
    pods: Mapping[str, Pod],
    now: datetime,
    log_activity: LogActivity | None,
    cause: Failure | None,
) -> Attempt:
    """Compare the pods with the stored state. This records facts, and decides nothing."""
    judged_pods = recovery.judged_by_main_container(gang, pods) if gang.judges_main_container else pods
    replicas = classify_replicas(gang, stored, judged_pods)
    restart_cause = recovery.failure_to_restart_for(gang, replicas, stored)
    milestones = recovery.record_milestones(gang, replicas, stored.recovery, now)
    milestones = limits.start_role_clocks(gang, replicas, milestones, now)
    started_at = stored.started_at or now
    job_state = replace(
        stored,
        started_at=started_at,
        succeeded=replicas.successes(),
        dismissed=tuple(sorted(pod.metadata.uid for pod in replicas.dismissed)),
        first_failure=stored.first_failure or cause or restart_cause or _first_failure(replicas),
        last_crash=_last_crash(replicas, stored.last_crash),
        recovery=milestones,
        between_restarts=replicas.between_restarts(),
        repeats=repeats.count(gang, replicas, stored.repeats),
    )
    return Attempt(
        gang=gang,
        now=now,
        pods=pods,
        replicas=replicas,
        job_state=job_state,
        log_activity=log_activity,
        restart_cause=restart_cause,
        cause=cause,
        deadline=later(started_at, gang.deadline_seconds),
        role_deadlines=limits.role_deadlines(gang, replicas, milestones),
        start_due=recovery.start_due(gang, milestones),
        stall_due=recovery.stall_due(gang, replicas, milestones, log_activity),
    )


def _last_crash(replicas: ReplicaStates, stored: datetime | None) -> datetime | None:
    times = (crash.time for _, pod in replicas.alive for crash in diagnosis.crashes(pod))
    newest = max(filter(None, times), default=None)
    if newest and (stored is None or newest - stored > ONE_FAILURE):
        return newest
    return stored


def _first_failure(replicas: ReplicaStates) -> Failure | None:
    failed_pods = [diagnosis.failure_of(pod) for _, pod in replicas.failed_after_starting()]
    crashed_containers = [crash for _, pod in replicas.alive for crash in diagnosis.crashes(pod)]
    return diagnosis.earliest(failed_pods + crashed_containers)
