"""Reads pods for what went wrong, or what they wait for, and says it in a sentence."""

import re
import signal
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec.structs import replace

from slipway.api.job_state import Failure
from slipway.attribution.analysis import error_in
from slipway.attribution.excerpts import shown
from slipway.kube import katib
from slipway.kube.logs import LAST_LINES, message_lines
from slipway.kube.pods import KILLED_BY_PROBE, Condition, ContainerStatus, Pod, Terminated, Waiting
from slipway.planning.plan import Event

# The types of the conditions that obstacles.py adds to a pod: for a failure, and for a wait that should end.
OBSTACLE = "slipway.dev/Obstacle"
DELAY = "slipway.dev/Delay"

_UNKNOWN_TIME = datetime.max.replace(tzinfo=UTC)
# Not Evicted: a pod that fills its own disk gets that too. The node's evictions bring a condition.
_DISRUPTIONS = ("NodeLost", "NodeShutdown", "Preempting", "Shutdown", "Terminated")
# The kubelet had no room for the pod after all, or the node changed after the scheduler chose it.
_REFUSALS = (
    "NodeAffinity",
    "NodeName",
    "NodePorts",
    "TaintToleration",
    "TopologyAffinityError",
    "UnexpectedAdmissionError",
    "VolumeAttachmentLimitExceeded",
)
_ROUTINE_WAITS = ("", "ContainerCreating", "PodInitializing")
# The container runtime could not run the command: as containerd says it, and as Docker does.
_START_ERRORS = ("StartError", "ContainerCannotRun")
# What the layers of a container runtime put before and after the cause.
_RUNTIME_WRAPPING = re.compile(
    r"^.*(?:start container process:|container process caused:?|during container init:) |: unknown$"
)
_SIGNALS = {128 + each.value: each.name for each in signal.Signals if each.value < 16}
_LONGEST_QUOTE = 500
_LONGEST_MESSAGE = 2000
_CHECK_THE_COMMAND = "Check the command, and that the image has that program and may run it."
# The advice that ends a message, by a word in the kubelet's reason or the scheduler's message.
_ADVICE = {
    "runasnonroot": "give the container a runAsUser, or use an image with a numeric user other than root",
    "image": "check the image's name and the pod's imagePullSecrets",
    "configerror": "create what it names, or correct the reference",
    "persistentvolumeclaim": "create the claim, or see why it is not bound",
    "insufficient": "ask for less, or free or add a node",
    "taint": "check its tolerations",
    "affinity": "check its nodeSelector and affinity",
}


def end_time(pod: Pod) -> datetime | None:
    """When the last of the pod's containers ended."""
    ends = (container.state.terminated for container in pod.containers)
    return max((end.finished_at for end in ends if end and end.finished_at), default=None)


def interrupted(pod: Pod) -> bool:
    """Whether the pod was deleted before it ended. It may well have answered SIGTERM with exit code 0."""
    deleted_at = pod.metadata.deletion_timestamp
    if deleted_at is None:
        return False
    # A pod that has already ended is deleted with no grace. Within one second, success is not assumed.
    ended_at = end_time(pod)
    return (
        not pod.ended
        or pod.metadata.deletion_grace_period_seconds > 0
        or bool(ended_at and ended_at >= deleted_at)
    )


def deleted_after(pod: Pod, end: Terminated) -> bool:
    """Whether a container had ended by the time that its pod was told to go."""
    due = pod.metadata.deletion_timestamp
    grace = pod.metadata.deletion_grace_period_seconds
    return bool(due and end.finished_at and (due - end.finished_at).total_seconds() > grace)


def turned_away(pod: Pod) -> bool:
    """Whether a node failed the pod without running it, as one does while it shuts down or is full."""
    return _is_the_nodes_doing(pod) and not has_started(pod)


def has_started(pod: Pod) -> bool:
    """Whether any container has run, an init container included."""
    return any(map(_has_run, pod.containers))


def _has_run(container: ContainerStatus) -> bool:
    # The kubelet gives the containers of a pod that it never started an end of unknown cause.
    ends = (container.state.terminated, container.last_state.terminated)
    return bool(container.state.running) or any(
        end and end.reason != "ContainerStatusUnknown" for end in ends
    )


def forced(pod: Pod) -> bool:
    """Whether someone deleted the pod with no grace. Only a watch that happens to be open ever sees that."""
    metadata = pod.metadata
    at_once = metadata.deletion_timestamp and not metadata.deletion_grace_period_seconds
    return bool(at_once) and not pod.ended and not _is_disruption_target(pod)


def _is_disruption_target(pod: Pod) -> bool:
    return any(each.type == "DisruptionTarget" and each.status == "True" for each in pod.status.conditions)


def disrupted(pod: Pod) -> bool:
    """Whether the pod's end was not of its own making."""
    if interrupted(pod):
        return True
    # A kubelet that restarts admits its pods anew, and may refuse one that was running.
    return pod.status.phase == "Failed" and (_is_disruption_target(pod) or _is_the_nodes_doing(pod))


def _is_the_nodes_doing(pod: Pod) -> bool:
    reason = pod.status.reason
    return reason in _DISRUPTIONS or reason in _REFUSALS or reason.startswith("OutOf")


def _accountable(pod: Pod) -> tuple[ContainerStatus, ...]:
    """The containers whose exit can explain the pod's.

    Once the main containers have ended, the kubelet stops the sidecars, so their exit codes mean nothing.
    """
    main = pod.status.container_statuses
    have_ended = main and all(each.state.terminated for each in main)
    return katib.without_echo(main if have_ended else pod.containers)


def failure_of(pod: Pod) -> Failure:
    """Say why a pod that failed or was interrupted did so."""
    name = pod.metadata.name
    status = pod.status
    exits = [
        exit_of(pod, each, end) for each in _accountable(pod) if (end := each.state.terminated) and end.failed
    ]
    if status.reason:
        verb = "was evicted" if status.reason == "Evicted" else f"was stopped ({status.reason})"
        if turned_away(pod):
            verb = f"was turned away by its node ({status.reason})"
        return Failure(name, quoting(verb, status.message), time=end_time(pod))
    if disrupted(pod):
        target = next((each for each in status.conditions if each.type == "DisruptionTarget"), None)
        # A deletionTimestamp is the end of the grace period, not its start.
        due = pod.metadata.deletion_timestamp
        asked_at = due - timedelta(seconds=pod.metadata.deletion_grace_period_seconds) if due else None
        cause = quoting("was removed while it ran", target.message if target else "")
        return Failure(name, cause, time=asked_at or end_time(pod))
    return earliest(exits) or Failure(name, quoting("failed", status.message))


def crashes(pod: Pod) -> Iterator[Failure]:
    """The latest failure of each container in a pod that has not failed as a whole."""
    for container in _accountable(pod):
        end = container.last_state.terminated or container.state.terminated
        if end and end.failed:
            yield exit_of(pod, container, end)


def earliest(failures: Iterable[Failure]) -> Failure | None:
    """Return the failure that came first. The later ones usually just lost their connection to it."""
    return min(failures, key=_order_in_time, default=None)


def _order_in_time(failure: Failure) -> tuple[datetime, bool]:
    # Times are whole seconds. Within one, a kill from outside comes before an error that a program raised.
    is_the_programs_own = 0 < (failure.exit_code or 0) < 128
    return failure.time or _UNKNOWN_TIME, is_the_programs_own


def trouble(pod: Pod) -> Event | None:
    """What keeps an unfinished pod from running, under the pod's own reason."""
    name = pod.metadata.name
    for container in katib.without_echo(pod.containers):
        waiting = container.state.waiting
        end = container.state.terminated
        last_end = container.last_state.terminated
        if waiting and (waiting.reason == "CrashLoopBackOff" or _repeats_a_start_error(waiting, last_end)):
            end = last_end
        elif waiting and waiting.reason not in _ROUTINE_WAITS:
            message = quoting(
                f"{name} cannot start container {container.name} ({waiting.reason})", waiting.message
            )
            return Event(waiting.reason, _advise(message, _evidence(waiting)), warning=True)
        if end and end.failed:
            # A pod that is never restarted passes through this state too, just before it is called Failed.
            is_restarted = waiting or container.restart_count
            message = (
                with_restarts(pod, container, end)
                if is_restarted
                else str(exit_of(pod, container, end, quote=True))
            )
            return Event(waiting.reason if waiting else end.reason or "Error", message, warning=True)
    if added := _condition(pod, OBSTACLE) or _condition(pod, DELAY):
        return Event(added.reason, added.message, warning=added.type == OBSTACLE)
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            message = quoting(f"{name} is not scheduled", condition.message)
            return Event(
                condition.reason or "Unschedulable", _advise(message, condition.message), warning=True
            )
    return None


def _condition(pod: Pod, condition_type: str) -> Condition | None:
    return next((each for each in pod.status.conditions if each.type == condition_type), None)


def _repeats_a_start_error(waiting: Waiting, last_end: Terminated | None) -> bool:
    return waiting.reason == "RunContainerError" and last_end is not None and could_not_start(last_end)


def with_restarts(pod: Pod, container: ContainerStatus, end: Terminated) -> str:
    """Describe the exit of a container that the kubelet restarts."""
    return f"{exit_of(pod, container, end, quote=True)}; restarts so far: {container.restart_count}"


def exit_of(pod: Pod, container: ContainerStatus, end: Terminated, *, quote: bool = False) -> Failure:
    """Describe one container's exit. `quote` adds the error in its termination message."""
    details = [_SIGNALS.get(end.exit_code, ""), "out of memory" if end.reason == "OOMKilled" else ""]
    cause = f"{'failed' if end.exit_code else 'ended'} with exit code {end.exit_code}"
    if end.reason == KILLED_BY_PROBE:
        cause = f"was killed for failing its liveness or startup probe, and {cause}"
    if any(details):
        cause += f" ({', '.join(filter(None, details))})"
    if could_not_start(end):
        # Its exit code is the runtime's own invention.
        cause = "could not start its command"
    if container in pod.status.init_container_statuses or len(pod.status.container_statuses) > 1:
        cause += f" in container {container.name}"
    failure = Failure(pod.metadata.name, cause, container.name, end.exit_code, end.finished_at)
    if could_not_start(end):
        error = _start_error(end.message)
        return replace(failure, error=error, advice=_CHECK_THE_COMMAND if error.startswith("exec") else "")
    error = error_line(end.message, end.exit_code).strip().rstrip(".") if quote else ""
    last_lines = tuple(message_lines(end.message[-_LONGEST_MESSAGE:])[-LAST_LINES:])
    return replace(failure, last_lines=last_lines, error=error)


# A pod in a crash loop is read again on every pass.
@lru_cache(maxsize=256)
def error_line(termination_message: str, exit_code: int) -> str:
    """The error's own line, or else the program's last."""
    found = error_in(message_lines(termination_message.strip()), exit_code or 1)
    last_line = found.excerpt[-1] if found.excerpt else ""
    return (found.error or last_line).removeprefix("error: ")[:_LONGEST_QUOTE]


def could_not_start(end: Terminated) -> bool:
    """Whether the command never ran. The end's message is then the runtime's, and no output of a program."""
    return end.reason in _START_ERRORS


def _start_error(message: str) -> str:
    return shown(_RUNTIME_WRAPPING.sub("", " ".join(message[:_LONGEST_MESSAGE].split()).removesuffix(":")))


def _evidence(waiting: Waiting) -> str:
    # The kubelet has one reason for a missing Secret and for an image that would run as root.
    return "runAsNonRoot" if "runAsNonRoot" in waiting.message else waiting.reason


def _advise(sentence: str, evidence: str) -> str:
    advice = next((advice for sign, advice in _ADVICE.items() if sign in evidence.lower()), None)
    return f"{sentence}; {advice}" if advice else sentence


def quoting(sentence: str, message: str) -> str:
    """End a sentence with another program's message, on one line and at a bounded length."""
    return f"{sentence}: {' '.join(message.split())[:_LONGEST_QUOTE].rstrip('.')}" if message else sentence
