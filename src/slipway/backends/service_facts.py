"""Words what a service's status says of its sleep, its canaries and its protection, whatever its kind."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from slipway.api.groups import GroupState
from slipway.api.inference_graph import INFERENCE_GRAPH
from slipway.kube.objects import Record, Workload
from slipway.kube.pods import Condition

_PROTECTIONS = {
    "Loopback": "A guard in each pod checks it, and the server listens on loopback alone.",
    "LocalGateway": "The gateway checks it. A model's own port stays open to this machine's users.",
    "NetworkPolicyOnly": (
        "A guard in each pod checks it. Only a NetworkPolicy closes the server's own port, and some"
        " networks ignore those."
    ),
}


class _Traffic(Record, frozen=True):
    revision_name: str = ""
    percent: int = 0
    latest_revision: bool = False


class _Component(Record, frozen=True):
    traffic: tuple[_Traffic, ...] = ()


class _Canary(Record, frozen=True):
    name: str = ""
    ready: bool = False
    traffic_percent: int = 0


class _States(Record, frozen=True):
    active_model_state: str = ""


class _ModelStatus(Record, frozen=True):
    states: _States = _States()


class _Deployment(Record, frozen=True):
    groups: tuple[GroupState, ...] = ()


class _OwnState(Record, frozen=True):
    components: dict[str, _Deployment] = msgspec.field(default_factory=dict)


class _ServiceStatus(Record, frozen=True):
    slipway: _OwnState = _OwnState()
    conditions: tuple[Condition, ...] = ()
    components: dict[str, _Component] = msgspec.field(default_factory=dict)
    canary_statuses: tuple[_Canary, ...] = ()
    model_status: _ModelStatus = _ModelStatus()


class ServiceFacts(NamedTuple):
    """What callers of a service should know. All of it is empty for a job."""

    # It has no pod, and the next request starts one.
    asleep: bool = False
    # A pod is starting, and requests wait for it.
    waking: bool = False
    has_gateway: bool = False
    # Its gateway is ready, and it is not.
    lacks_a_model: bool = False
    # The condition AuthEnforced, if callers need a token.
    protection: Condition | None = None
    # Such as "10% to the canary small", for each share that is not the stable model's.
    canaries: tuple[str, ...] = ()
    # A sentence for each group of pods that has been replaced. Until it is ready, the status's message tells.
    replacements: tuple[str, ...] = ()

    @property
    def protected(self) -> bool:
        return self.protection is not None


def facts_of(workload: Workload) -> ServiceFacts:
    try:
        status = msgspec.convert(workload.status, _ServiceStatus)
    except msgspec.ValidationError:
        return ServiceFacts()
    conditions = {condition.type: condition for condition in status.conditions}
    is_ready = "Ready" in conditions and conditions["Ready"].status == "True"
    state = status.model_status.states.active_model_state if is_ready else ""
    gateway = conditions.get("GatewayReady")
    is_graph = workload.kind == INFERENCE_GRAPH.kind
    canaries = [_share_of(canary) for canary in status.canary_statuses]
    for component in status.components.values():
        if len(component.traffic) > 1:
            newest = [share for share in component.traffic if share.latest_revision]
            canaries += (f"{share.percent}% to the canary {share.revision_name}" for share in newest)
    return ServiceFacts(
        asleep=state == "Standby",
        waking=state == "Loading",
        has_gateway=gateway is not None,
        lacks_a_model=not is_ready and not is_graph and gateway is not None and gateway.status == "True",
        protection=conditions.get("AuthEnforced"),
        canaries=tuple(canaries),
        replacements=tuple(_replacements(status)) if is_ready else (),
    )


def _replacements(status: _ServiceStatus) -> Iterator[str]:
    for deployment in status.slipway.components.values():
        for index, group in enumerate(deployment.groups):
            if group.cause:
                yield f"Group {index} was last replaced because {group.cause}"


def in_short(facts: ServiceFacts) -> list[str]:
    """What a table has room for. The status's own message already tells of sleep."""
    return [*facts.canaries, "needs a token"] if facts.protected else list(facts.canaries)


def in_full(facts: ServiceFacts) -> list[str]:
    """Sentences that follow the status's own message."""
    sentences = []
    if facts.asleep:
        sentences.append("It has no pod. The gateway holds the next request while one starts.")
    elif facts.waking:
        sentences.append("The gateway holds requests until a pod is ready.")
    elif facts.lacks_a_model:
        sentences.append("The gateway holds requests while a pod may yet start, and otherwise answers 503.")
    sentences += facts.replacements
    if facts.canaries:
        sentences.append(f"Of its requests, it sends {', '.join(facts.canaries)}.")
    if protection := facts.protection:
        how = _PROTECTIONS.get(protection.reason) or protection.message
        sentences.append(f"Callers need a token. {how[:1].upper()}{how[1:]}".strip())
    return sentences


def _share_of(canary: _Canary) -> str:
    if canary.ready:
        return f"{canary.traffic_percent}% to the canary {canary.name}"
    return f"none to the canary {canary.name}, which is not ready"
