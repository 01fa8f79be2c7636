"""What every kind of job does around the gang planner: reads its annotations, warns, and builds pods."""

import dataclasses
import re
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import JUDGE_BY, LINGER, RESTART, STALL_TIMEOUT, START_TIMEOUT, seconds_in
from slipway.api.kubeflow import KUEUE_LABEL
from slipway.errors import Problem
from slipway.kube.objects import ATTEMPT_LABEL, POD, Json, Workload
from slipway.kube.pods import Pod
from slipway.kube.rules import containers_of
from slipway.planning import obstacles
from slipway.planning.observed import Observed
from slipway.planning.plan import MAX_WARNINGS, Event
from slipway.training.gang.containers import add_env, keep_last_words
from slipway.training.gang.decision import Decision
from slipway.training.gang.final_metrics import with_final_metrics
from slipway.training.gang.history import with_suspensions
from slipway.training.gang.masking import with_masked_failures
from slipway.training.gang.model import DEFAULT_LINGER, Gang, OnFailure, Phase, Replica, Role, StoredProgress
from slipway.training.gang.planner import decide
from slipway.training.gang.pod_groups import PodGroup
from slipway.training.gang.probe_kills import with_probe_kills
from slipway.training.gang.scheduler_waits import with_groups_wait
from slipway.training.gang.time_to_live import time_to_live
from slipway.training.gang.timing import soonest

_LEFTOVERS = Event(
    "LeftoverPods",
    "The job has ended, but under the cleanPodPolicy None some of its pods still hold their resources; "
    "delete the job, or set spec.runPolicy.cleanPodPolicy to Running",
    warning=True,
)


def options_of(workload: Workload, observed: Observed) -> dict[str, str]:
    """The job's annotations, over the operator's defaults for them."""
    return {**observed.settings.job_defaults, **workload.metadata.annotations}


def with_options(gang: Gang, workload: Workload, observed: Observed) -> Gang:
    """Apply the job's `slipway.dev/` annotations to its gang."""
    options = options_of(workload, observed)
    together = options.get(RESTART.key) == "gang"
    roles = gang.roles
    if together:
        retried_alone = gang.preparations()
        roles = [role if role.name in retried_alone else _restarting_with_its_peers(role) for role in roles]
    clean_up = gang.clean_up
    if clean_up == "None" and not observed.backend.keeps_pods:
        # This backend cannot leave pods running, so the default applies.
        clean_up = ""
    linger = options.get(LINGER.key)
    return dataclasses.replace(
        gang,
        clean_up=clean_up,
        linger_seconds=gang.linger_seconds if linger is None else _linger_seconds(linger),
        ttl_seconds=time_to_live(workload, observed) if gang.ttl_seconds is None else gang.ttl_seconds,
        roles=roles,
        awaited=observed.awaited(workload),
        restarts_together=together,
        start_timeout=seconds_in(options.get(START_TIMEOUT.key, "")),
        stall_timeout=seconds_in(options.get(STALL_TIMEOUT.key, "")),
        judges_main_container=options.get(JUDGE_BY.key) == "main-container",
        retries_for_ever=observed.backend.has_control_plane,
    )


def _linger_seconds(written: str) -> int:
    # A job whose annotation was mistyped after it began must not lose its workers by that.
    if not re.fullmatch(LINGER.pattern, written):
        return DEFAULT_LINGER
    return seconds_in(written) or 0


def _restarting_with_its_peers(role: Role) -> Role:
    depends_on_exit_code = role.on_failure is OnFailure.REPLACE_IF_KILLED
    # A container that the kubelet restarted alone could not rejoin its peers.
    return dataclasses.replace(
        role,
        on_failure=role.on_failure if depends_on_exit_code else OnFailure.REPLACE,
        pod_restart_policy="Never",
    )


def invalidity(workload: Workload, error: object) -> Event:
    """The warning that a job's spec is invalid."""
    return Event(f"{workload.kind}FailedValidation", f"invalid: {error}", warning=True)


def run_gang(
    workload: Workload,
    observed: Observed,
    gang: Gang,
    progress: StoredProgress,
    problems: Iterable[Problem],
    invalid: Event | None = None,
    pods: Mapping[str, Pod] | None = None,
    group: PodGroup | None = None,
) -> tuple[Decision, list[Event]]:
    """Run the planner for a job. Return its decision, and the warnings that have not been reported before."""
    if invalid:
        # An invalid job that is under way is still judged, suspended and timed. Only new pods wait.
        gang = dataclasses.replace(gang, awaited=invalid.message)
    if observed.is_preview:
        # Nothing that a role waits for can happen in a preview, so every pod is shown at once.
        roles = [dataclasses.replace(role, waits_for=()) for role in gang.roles]
        gang = dataclasses.replace(gang, roles=roles, admission_wait="")
    if pods is None:
        pods = observed.pods
    if not progress.phase.finished or progress.job_state.lingering:
        pods = with_probe_kills(gang, pods, observed.lookup, workload.metadata.namespace)
    look_again_at = None
    if progress.phase.under_way:
        pods, look_again_at = obstacles.examine(pods, observed, workload.metadata.namespace)
        if group:
            pods = with_groups_wait(pods, gang, group, observed, progress.job_state.message)
    decision = decide(gang, progress, pods, observed.now, observed.log_activity, observed.evidence)
    decision = dataclasses.replace(decision, wake_at=soonest(decision.wake_at, look_again_at))
    decision = with_suspensions(decision, progress, observed.now)
    decision = with_final_metrics(decision, gang, pods, observed.evidence)

    warnings = _warnings(gang, decision, observed, problems, invalid)
    job_state = replace(decision.job_state, warnings=tuple(warning.message for warning in warnings))
    job_state = with_masked_failures(job_state, progress.job_state)
    if obstacle := _obstacle(workload, observed, decision.phase, invalid):
        job_state = replace(job_state, message=obstacle)
        decision = dataclasses.replace(decision, runs_smoothly=False)
    new_warnings = [warning for warning in warnings if warning.message not in progress.job_state.warnings]
    return dataclasses.replace(decision, job_state=job_state), new_warnings


def _warnings(
    gang: Gang, decision: Decision, observed: Observed, problems: Iterable[Problem], invalid: Event | None
) -> list[Event]:
    warnings = [Event(problem.reason, str(problem), warning=True) for problem in problems if problem.warning]
    warnings = warnings[:MAX_WARNINGS]
    if decision.holds_resources:
        warnings.append(_LEFTOVERS)
    if late := decision.job_state.late_failure:
        warnings.append(Event("FailedAfterSuccess", f"The job succeeded, though {late}", warning=True))
    if invalid:
        warnings.append(invalid)
    logs = observed.log_activity
    needs_logs = gang.stall_timeout or decision.job_state.lingering
    if needs_logs and logs and logs.error:
        message = f"silence cannot be noticed, since the logs cannot be read: {logs.error}"
        warnings.append(Event("LogsUnreadable", message, warning=True))
    return warnings


def _obstacle(workload: Workload, observed: Observed, phase: Phase, invalid: Event | None) -> str:
    """What holds the job up that the planner cannot know of. Empty if nothing does."""
    if phase is Phase.SUSPENDED and (queue := workload.metadata.labels.get(KUEUE_LABEL)):
        return f"waiting for Kueue to admit it from the queue {queue}; see `kubectl get workloads`"
    if phase in (Phase.NEW, Phase.ACTIVE) and (cause := invalid or observed.refusal):
        return cause.message
    return ""


def copy_of(template: Json) -> Json:
    """A deep copy. Going through JSON is much faster than `copy.deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(template), type=Json)


def pod_from(
    template: Json, workload: Workload, gang: Gang, replica: Replica, attempt: int, labels: Mapping[str, str]
) -> Json:
    """Make a replica's pod from a copy of its role's template, to which its kind has added what it needs."""
    spec = template["spec"]
    written = template.get("metadata", {})
    spec["restartPolicy"] = replica.role.pod_restart_policy
    if spec.get("hostNetwork") and spec.get("dnsPolicy", "") in ("", "ClusterFirst"):
        # It would get the node's resolver, which knows none of its peers.
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    for container in spec["containers"]:
        # The log itself may be gone or out of reach by the time that the failure is noticed.
        if container["name"] == replica.role.main_container:
            keep_last_words(container)
    if gang.restarts_together or gang.stall_timeout:
        for _, container in containers_of(spec):
            add_env(container, {"SLIPWAY_ATTEMPT": attempt})
    all_labels = {**written.get("labels", {}), **labels, ATTEMPT_LABEL: str(attempt)}
    manifest = workload.child(POD, replica.name, all_labels, spec)
    manifest["metadata"] |= {key: written[key] for key in ("annotations", "finalizers") if key in written}
    return manifest
