"""Reads a component's Deployment and pods for whether it serves, and if not, why."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, cast

import msgspec

from slipway.api import diagnosis
from slipway.api.objects import DEPLOYMENT, Condition, Pod, Record, Reporting
from slipway.api.plan import Observed
from slipway.api.progress import Failure
from slipway.serving.children import Rendered
from slipway.serving.storage import INITIALIZER


class Verdict(NamedTuple):
    status: str
    reason: str = ""
    message: str = ""


TRUE = Verdict("True")

_NO_REPLICAS = Verdict("False", "NotReady", "it is scaled to zero; raise minReplicas")
# As the kubelet does. After that, an old crash would hide the present cause.
_FORGIVEN_AFTER = timedelta(minutes=10)


class _DeploymentStatus(Record, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Health:
    # Whether requests are answered, by pods of any revision.
    serving: Verdict
    # Whether they are answered by the newest spec alone.
    latest: Verdict
    ready_pods: int
    failed_pods: int
    loading: bool
    # Of a pod of the newest revision.
    failure: Failure | None
    # When time alone could change this.
    expires_at: datetime | None


def assess(rendered: Rendered, observed: Observed) -> Health:
    name = rendered.deployment.name
    child = cast(Reporting | None, observed.children.get(DEPLOYMENT, {}).get(name))
    status = msgspec.convert(child.status if child else {}, _DeploymentStatus)
    conditions = {each.type: each for each in status.conditions}
    mine = [
        pod for pod in observed.pods.values() if _belongs(pod, name) and not pod.metadata.deletion_timestamp
    ]
    mine.sort(key=lambda pod: (str(pod.metadata.creation_timestamp), pod.metadata.name), reverse=True)
    newest = [pod for pod in mine if pod.metadata.annotations.digest == rendered.revision]
    failures = [failure for pod in newest if not pod.ready for failure in _failure(pod, observed.now)]

    current = bool(
        child
        and child.metadata.annotations.digest == rendered.deployment.digest
        and status.observed_generation >= child.metadata.generation
    )
    if child is None:
        cause = Verdict("Unknown", "Deploying", f"creating the Deployment {name}")
    else:
        cause = _NO_REPLICAS if rendered.replicas == 0 else _cause(newest or mine, failures, conditions, name)
    # Not the Available condition, which turns False whenever one replica is scaled to two.
    serving = TRUE if status.available_replicas else cause
    rolled_out = current and status.replicas == status.updated_replicas and any(pod.ready for pod in newest)
    if (
        serving is TRUE
        and not rolled_out
        and cause.status == "False"
        and not failures
        and cause.reason == "NotReady"
    ):
        cause = Verdict("Unknown", "Deploying", "an earlier revision serves while the newest starts")
    loading = any(
        each.name == INITIALIZER and each.state.running for pod in newest[:1] for each in pod.containers
    )
    return Health(
        serving,
        serving if rolled_out else cause,
        sum(pod.ready for pod in mine),
        len(failures),
        loading,
        next(iter(failures), None),
        observed.now + _FORGIVEN_AFTER if failures else None,
    )


def _belongs(pod: Pod, deployment: str) -> bool:
    """A pod's owner is a ReplicaSet, whose name is its Deployment's and a hash."""
    owner = pod.metadata.controller
    return owner is not None and owner.name.rpartition("-")[0] == deployment


def _failure(pod: Pod, now: datetime) -> list[Failure]:
    if pod.ended:
        # Evicted, and already replaced.
        return []
    for container in pod.containers:
        state = container.state
        if (
            container in pod.status.init_container_statuses
            and state.terminated
            and not state.terminated.exit_code
        ):
            continue
        if state.running and now - (state.running.started_at or now) > _FORGIVEN_AFTER:
            continue
        if end := state.terminated or container.last_state.terminated:
            return [diagnosis.exit_of(pod, container, end, quote=True)]
    return []


def _cause(
    pods: Sequence[Pod], failures: list[Failure], conditions: dict[str, Condition], name: str
) -> Verdict:
    if (refused := conditions.get("ReplicaFailure")) and refused.status == "True":
        return Verdict("False", refused.reason, refused.message)
    if failures:
        return Verdict("False", "ModelLoadFailed", str(failures[0]))
    live = [pod for pod in pods if not pod.ended]
    if trouble := next(filter(None, map(diagnosis.trouble, live)), None):
        return Verdict("False", trouble.reason, trouble.message)
    if (stuck := conditions.get("Progressing")) and stuck.status == "False":
        return Verdict("False", stuck.reason, stuck.message)
    pod = next((pod for pod in live if not pod.ready), None)
    if pod is None:
        return Verdict("False", "NotReady", f"the Deployment {name} has too few available pods")
    if any(each.name == INITIALIZER and each.state.running for each in pod.containers):
        return Verdict("False", "NotReady", f"{pod.metadata.name} is fetching the model")
    waiting = (
        "is running, but its readiness probe does not pass"
        if pod.status.phase == "Running"
        else "is starting"
    )
    return Verdict("False", "NotReady", f"{pod.metadata.name} {waiting}")
