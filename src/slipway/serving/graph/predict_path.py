"""Finds the path at which an InferenceService takes a graph's requests."""

from collections.abc import Sequence

from slipway.api.kserve import TRANSFORMER_CONTAINER
from slipway.kube.objects import Json
from slipway.planning.observed import Observed
from slipway.serving.inference_service import InferenceService
from slipway.serving.runtimes import DEFAULT_PROTOCOL, choose_runtime

_PATHS = {"v1": "/v1/models/{}:predict", "v2": "/v2/models/{}/infer"}
_NAME_FLAG = "--model_name"


def predict_path(service: InferenceService, observed: Observed) -> str:
    """Empty if it speaks only gRPC. Raises BlockedError if its runtime is missing."""
    containers = _written_containers(service)
    names = (_flag(each, _NAME_FLAG) or _variable(each, "MLSERVER_MODEL_NAME") for each in containers)
    name = next(filter(None, names), service.name)
    return _PATHS.get(_protocol(service, containers, observed), "").format(name)


def _written_containers(service: InferenceService) -> list[Json]:
    """The containers that a request passes through, in that order, as far as the user wrote them."""
    in_predictor = service.predictor.pod.get("containers", [])
    passed = service.transformer.pod.get("containers", [])[:1] if service.transformer else []
    passed += [each for each in in_predictor if each.get("name") == TRANSFORMER_CONTAINER]
    return passed + ([service.served.container] if service.served else in_predictor[:1])


def _protocol(service: InferenceService, containers: Sequence[Json], observed: Observed) -> str:
    served = service.served
    if served is None or service.transformer:
        return (_variable(containers[0], "PROTOCOL") if containers else "") or DEFAULT_PROTOCOL
    if served.model.protocol_version:
        return served.model.protocol_version
    if not served.model.runtime:
        return DEFAULT_PROTOCOL
    spoken = choose_runtime(served, service.namespace, observed).options.protocol_versions
    return next((each for each in spoken or [DEFAULT_PROTOCOL] if each in _PATHS), "")


def _flag(container: Json, flag: str) -> str:
    words: list[str] = [*container.get("command", ()), *container.get("args", ())]
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word == flag:
            return following
        if word.startswith(f"{flag}="):
            return word.removeprefix(f"{flag}=")
    return ""


def _variable(container: Json, name: str) -> str:
    return next((each.get("value", "") for each in container.get("env", ()) if each.get("name") == name), "")
