"""Finds what keeps a pod from starting when its own status does not say: only events, or a silence, do."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from slipway.kube.events import ObjectEvent
from slipway.kube.objects import CLAIM, POD
from slipway.kube.pods import DEFAULT_SCHEDULER, Condition, Pod
from slipway.planning import diagnosis
from slipway.planning.observed import Observed
from slipway.planning.plan import Event

# Most pods have started by then, and cost nothing. So does a failure that the kubelet's next try overcomes.
PATIENCE = timedelta(seconds=10)
# A workload's pods are alike, so these stand for the rest. As they start, others take their place.
MAX_PODS_EXAMINED = 8
NO_SCHEDULER = "NoScheduler"

# What each of these events means for its pod. Other warnings, such as DNSConfigForming, stop nothing.
_POD_FAILURES = {
    "FailedAttachVolume": "cannot attach a volume",
    "FailedBinding": "cannot get a claim for its ephemeral volume",
    "FailedCreatePodContainer": "cannot be set up by its node",
    "FailedCreatePodSandBox": "cannot be set up by its node",
    "FailedMapVolume": "cannot map a block volume",
    "FailedMount": "cannot mount a volume",
    "FailedPrepareDynamicResources": "cannot get its devices",
    "FailedResourceClaimCreation": "cannot get its devices",
    "NetworkNotReady": "waits for its node's network",
}
# The kubelet pulls images only when the pod's volumes and sandbox are ready.
_PULLING = "Pulling"
_ATTACHED = "SuccessfulAttachVolume"
_PROVISIONED = "ProvisioningSucceeded"
# The most telling comes first. A provisioner that keeps failing also keeps saying that it tries.
_PROVISIONING = ("ProvisioningFailed", "Provisioning", "ExternalProvisioning")
_BINDING_FAILURES = ("VolumeMismatch", "FailedBinding")


class ExaminedPods(NamedTuple):
    """A workload's pods, with a condition added to each that has an obstacle."""

    pods: Mapping[str, Pod]
    # When the next pod will have waited for long enough to be examined.
    look_again_at: datetime | None = None


def examine(pods: Mapping[str, Pod], observed: Observed, namespace: str) -> ExaminedPods:
    """Add what events say to the pods that are slow to start. `diagnosis.trouble` then reports it."""
    if not observed.backend.has_control_plane:
        return ExaminedPods(pods)
    due_times = {
        name: pod.metadata.creation_timestamp + PATIENCE
        for name, pod in pods.items()
        if pod.metadata.creation_timestamp and _may_have_an_obstacle(pod)
    }
    overdue = sorted(name for name, due in due_times.items() if due <= observed.now)
    explained = {}
    for name in overdue[:MAX_PODS_EXAMINED]:
        if obstacle := _obstacle(pods[name], observed, namespace):
            explained[name] = _with_obstacle(pods[name], obstacle)
    look_again_at = min((due for due in due_times.values() if due > observed.now), default=None)
    return ExaminedPods({**pods, **explained} if explained else pods, look_again_at)


def _may_have_an_obstacle(pod: Pod) -> bool:
    if pod.status.phase != "Pending" or pod.metadata.deletion_timestamp:
        return False
    if pod.scheduled:
        return not any(container.state.running for container in pod.containers)
    # Of any other pod, the default scheduler says in a condition why it waits.
    return bool(pod.claims) or pod.spec.scheduler_name != DEFAULT_SCHEDULER


def _with_obstacle(pod: Pod, obstacle: Event) -> Pod:
    condition_type = diagnosis.OBSTACLE if obstacle.warning else diagnosis.DELAY
    conditions = (
        *pod.status.conditions,
        Condition(condition_type, "True", obstacle.reason, obstacle.message),
    )
    return replace(pod, status=replace(pod.status, conditions=conditions))


def _obstacle(pod: Pod, observed: Observed, namespace: str) -> Event | None:
    about_its_name = observed.lookup.events_about(POD, namespace, pod.metadata.name)
    # A job's pods keep their names from one attempt to the next.
    events = [event for event in about_its_name if event.involved_object.uid == pod.metadata.uid]
    if pod.scheduled:
        return _obstacle_in(pod, events)
    verdict = next((each for each in pod.status.conditions if each.type == "PodScheduled"), None)
    # The scheduler has one reason for every lack, so only its message tells that it is one of volumes.
    if verdict and "volume" not in verdict.message.lower():
        return None
    for claim in pod.claims:
        about_the_claim = observed.lookup.events_about(CLAIM, namespace, claim)
        # The scheduler leaves no condition while it waits for a volume to be provisioned.
        reasons = _PROVISIONING + _BINDING_FAILURES if verdict else _PROVISIONING
        if obstacle := _claim_obstacle(pod, claim, about_the_claim, reasons):
            return obstacle
    return _obstacle_in(pod, events) if verdict else _absent_scheduler(pod)


def _obstacle_in(pod: Pod, events: Iterable[ObjectEvent]) -> Event | None:
    """What the pod's newest event of consequence says. Events stay for an hour after their cause has gone."""
    is_attached = False
    for event in _newest_first(events):
        if event.reason == _PULLING:
            return Event(event.reason, diagnosis.quoting("waiting for its pods to start", event.message))
        is_attached = is_attached or event.reason == _ATTACHED
        is_overcome = is_attached and event.reason == "FailedAttachVolume"
        if event.reason in _POD_FAILURES and not is_overcome:
            message = _described(f"{pod.metadata.name} {_POD_FAILURES[event.reason]}", event)
            if re.search(r'(configmap|secret) "[^"]+" not found|non-existent (config|secret) key', message):
                message += "; create what it names, or correct the reference"
            return Event(event.reason, message, warning=True)
    return None


def _claim_obstacle(
    pod: Pod, claim: str, events: Sequence[ObjectEvent], reasons: Sequence[str]
) -> Event | None:
    newest_first = _newest_first(events)
    if not newest_first or newest_first[0].reason == _PROVISIONED:
        return None
    # Older events may be those of a claim that was deleted, and had the same name.
    uid = newest_first[0].involved_object.uid
    telling = [
        event for event in newest_first if event.involved_object.uid == uid and event.reason in reasons
    ]
    if not telling:
        return None
    event = min(telling, key=lambda event: reasons.index(event.reason))
    message = _described(f"{pod.metadata.name} waits for the claim {claim}", event)
    return Event(event.reason, message, warning=event.reason not in ("Provisioning", "ExternalProvisioning"))


def _absent_scheduler(pod: Pod) -> Event | None:
    scheduler = pod.spec.scheduler_name
    if scheduler == DEFAULT_SCHEDULER:
        return None
    message = (
        f"{pod.metadata.name} is not scheduled: no scheduler named {scheduler} has answered; "
        "check that one is running, or correct the pod's schedulerName"
    )
    return Event(NO_SCHEDULER, message, warning=True)


def _newest_first(events: Iterable[ObjectEvent]) -> list[ObjectEvent]:
    return sorted(events, key=lambda event: event.order, reverse=True)


def _described(sentence: str, event: ObjectEvent) -> str:
    return diagnosis.quoting(f"{sentence} ({event.reason})", event.message)
