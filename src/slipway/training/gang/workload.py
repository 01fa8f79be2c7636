"""What every kind of job does around the gang planner: its annotations, its pods' marks, its warnings."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from slipway.api.annotations import JUDGE_BY, LINGER, RESTART, STALL_TIMEOUT, START_TIMEOUT, seconds_in
from slipway.api.kubeflow import KUEUE_LABEL
from slipway.errors import Problem
from slipway.kube.objects import ATTEMPT_LABEL, POD, Json, Pod, Workload
from slipway.kube.rules import containers_of
from slipway.planning.observed import Observed
from slipway.planning.plan import MAX_WARNINGS, DesiredChild, Event
from slipway.training.gang.containers import add_env, keep_last_words
from slipway.training.gang.model import DEFAULT_LINGER, Gang, OnFailure, Phase, Replica, Role, StoredProgress
from slipway.training.gang.planner import Decision, decide
from slipway.training.gang.probe_kills import with_probe_kills

_LEFTOVERS = Event(
    "LeftoverPods",
    "The job has ended, but under the cleanPodPolicy None some of its pods still hold their resources; "
    "delete the job, or set spec.runPolicy.cleanPodPolicy to Running",
    warning=True,
)


def options_of(workload: Workload, observed: Observed) -> dict[str, str]:
    return {**observed.settings.job_defaults, **workload.metadata.annotations}


def with_options(gang: Gang, workload: Workload, observed: Observed) -> Gang:
    options = options_of(workload, observed)
    together = options.get(RESTART.key) == "gang"
    peers = {role.name for role in gang.roles} - gang.preparations() if together else ()
    linger = options.get(LINGER.key)
    # On one machine no pod can be kept running, since nothing outlives the command.
    keeps_all_locally = not observed.backend.keeps_pods and gang.clean_up == "None"
    return dataclasses.replace(
        gang,
        clean_up="" if keeps_all_locally else gang.clean_up,
        linger_seconds=gang.linger_seconds if linger is None else _linger_seconds(linger),
        roles=[_restarting_with_its_peers(role) if role.name in peers else role for role in gang.roles],
        awaited=observed.awaited(workload),
        restarts_together=together,
        start_timeout=seconds_in(options.get(START_TIMEOUT.key, "")),
        stall_timeout=seconds_in(options.get(STALL_TIMEOUT.key, "")),
        judges_main_container=options.get(JUDGE_BY.key) == "main-container",
    )


def _linger_seconds(written: str) -> int:
    # A job whose annotation was mistyped after it began must not lose its workers by that.
    if not re.fullmatch(LINGER.pattern, written):
        return DEFAULT_LINGER
    return seconds_in(written) or 0


def _restarting_with_its_peers(role: Role) -> Role:
    by_code = role.on_failure is OnFailure.REPLACE_IF_KILLED
    # A container that the kubelet restarted alone could not rejoin its peers.
    return dataclasses.replace(
        role, on_failure=role.on_failure if by_code else OnFailure.REPLACE, pod_restart_policy="Never"
    )


def invalidity(workload: Workload, error: object) -> Event:
    return Event(f"{workload.kind}FailedValidation", f"invalid: {error}", warning=True)


def run_gang(
    workload: Workload,
    observed: Observed,
    gang: Gang,
    progress: StoredProgress,
    problems: Iterable[Problem],
    invalid: Event | None = None,
    pods: Mapping[str, Pod] | None = None,
) -> tuple[Decision, list[Event]]:
    """Return the decision, with whatever stands in the job's way in its message, and the new warnings."""
    # An invalid job that is under way is still judged, suspended and timed. Only new pods wait.
    gang = dataclasses.replace(gang, awaited=invalid.message) if invalid else gang
    if observed.is_preview:
        # With only files to go by, show the pods that would follow too.
        gang = dataclasses.replace(
            gang, roles=[dataclasses.replace(role, waits_for=()) for role in gang.roles], admission_wait=""
        )
    pods = observed.pods if pods is None else pods
    if not progress.phase.finished or progress.job_state.lingering:
        pods = with_probe_kills(gang, pods, observed.lookup, workload.metadata.namespace)
    decision = decide(gang, progress, pods, observed.now, observed.log_activity)
    warnings = [Event(each.reason, str(each), warning=True) for each in problems if each.warning]
    warnings = warnings[:MAX_WARNINGS]
    if decision.holds_resources:
        warnings.append(_LEFTOVERS)
    if late := decision.job_state.late_failure:
        warnings.append(Event("FailedAfterSuccess", f"The job succeeded, though {late}", warning=True))
    warnings += filter(None, [invalid])
    if (
        observed.log_activity
        and observed.log_activity.error
        and (gang.stall_timeout or decision.job_state.lingering)
    ):
        message = f"silence cannot be noticed, since the logs cannot be read: {observed.log_activity.error}"
        warnings.append(Event("LogsUnreadable", message, warning=True))
    message = decision.job_state.message
    if decision.phase is Phase.SUSPENDED and (queue := workload.metadata.labels.get(KUEUE_LABEL)):
        message = f"waiting for Kueue to admit it from the queue {queue}; see `kubectl get workloads`"
    if decision.phase in (Phase.NEW, Phase.ACTIVE) and (obstacle := invalid or observed.refusal):
        message = obstacle.message
    job_state = replace(
        decision.job_state, message=message, warnings=tuple(each.message for each in warnings)
    )
    fresh = [each for each in warnings if each.message not in progress.job_state.warnings]
    return dataclasses.replace(decision, job_state=job_state), fresh


def kept_pods(decision: Decision) -> Iterator[DesiredChild]:
    stop = set(decision.stop)
    return (DesiredChild(POD, name, stopped=name in stop) for name in decision.keep)


def copy_of(template: Json) -> Json:
    return msgspec.json.decode(msgspec.json.encode(template), type=Json)


def pod_from(
    template: Json, workload: Workload, gang: Gang, replica: Replica, attempt: int, labels: Mapping[str, str]
) -> Json:
    """Finish a copy of the role's template that its kind has wired."""
    spec = template["spec"]
    written = template.get("metadata", {})
    spec["restartPolicy"] = replica.role.pod_restart_policy
    if spec.get("hostNetwork") and spec.get("dnsPolicy", "") in ("", "ClusterFirst"):
        # It would get the node's resolver, which knows none of its peers.
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    for container in spec["containers"]:
        # The kubelet keeps the log of only the last run that has ended, and a job's end stops one more.
        if container["name"] == replica.role.main_container and spec["restartPolicy"] != "Never":
            keep_last_words(container)
    if gang.restarts_together or gang.stall_timeout:
        for _, container in containers_of(spec):
            add_env(container, {"SLIPWAY_ATTEMPT": attempt})
    all_labels = {**written.get("labels", {}), **labels, ATTEMPT_LABEL: str(attempt)}
    manifest = workload.child(POD, replica.name, all_labels, spec)
    manifest["metadata"] |= {key: written[key] for key in ("annotations", "finalizers") if key in written}
    return manifest
