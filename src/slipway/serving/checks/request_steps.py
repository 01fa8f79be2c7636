"""What is wrong with a component's `logger` and `batcher`, and with an explainer."""

from collections.abc import Iterator

from slipway.api.request_steps import DEFAULT_SINK, LoggerSpec
from slipway.errors import FieldPath, Problem, quoted
from slipway.serving.checks.urls import check_http_url
from slipway.serving.inference_service import Component, InferenceService
from slipway.serving.request_steps import logs_to_a_bucket, sink_of
from slipway.traffic.log_events import SECRET_HEADERS

_FOR_BUCKETS = ("storage", "marshallerUrl", "batchSize", "batchInterval")
# They travel in a header of every event, and servers limit those to about 8 KiB.
_MAX_ANNOTATION_CHARACTERS = 4_000


def _ignored(path: FieldPath, cause: str, remedy: str = "remove it") -> Problem:
    return Problem(path, cause, remedy, warning=True)


def check_request_steps(service: InferenceService, component: Component) -> Iterator[Problem]:
    options = component.options
    if options.logger is not None:
        yield from _check_logger(options.logger, component)
    if component is service.predictor:
        yield from _unused_on_canaries(service)
    if options.batcher is None:
        return
    path = (*component.path, "batcher")
    if options.batcher.timeout:
        yield _ignored(
            (*path, "timeout"), "has no effect, here or in KServe", "use the component's `timeout`"
        )
    served = service.served if component is service.predictor else None
    if served and served.model.protocol_version not in ("", "v1"):
        cause = f"joins only requests to `:predict`, and the model speaks {served.model.protocol_version}"
        yield _ignored(path, cause, "use the server's own batching")


def _unused_on_canaries(service: InferenceService) -> Iterator[Problem]:
    """Requests are logged and batched before their revision is chosen."""
    for index, entry in enumerate(service.workload.spec.get("canary", ())):
        for key in ("logger", "batcher"):
            if entry.get("predictor", {}).get(key) not in (None, service.predictor.written.get(key)):
                cause = f"has no effect: the stable predictor's {key} applies to every revision"
                yield _ignored(("spec", "canary", index, "predictor", key), cause, "set it there")


def _check_logger(logger: LoggerSpec, component: Component) -> Iterator[Problem]:
    path = (*component.path, "logger")
    if logs_to_a_bucket(logger):
        cause = "logging to a bucket is not supported, so nothing is logged"
        yield _ignored((*path, "url"), cause, "name a sink that takes CloudEvents over HTTP")
        return
    yield from check_http_url(sink_of(logger), (*path, "url"))
    if not logger.url.strip():
        yield _ignored((*path, "url"), f"is not set, so events go to {DEFAULT_SINK}", "name your sink")
    for key in _FOR_BUCKETS:
        if component.written["logger"].get(key):
            yield _ignored((*path, key), "is for logging to a bucket, and has no effect")
    for index, name in enumerate(logger.metadata_headers):
        if name.strip().lower() in SECRET_HEADERS:
            yield _ignored((*path, "metadataHeaders", index), "holds a credential, and so is never logged")
    for index, key in enumerate(logger.metadata_annotations):
        if key not in component.annotations:
            cause = f"there is no annotation {quoted(key)} on the service or the {component.role}"
            yield _ignored((*path, "metadataAnnotations", index), cause, "add it there, or remove this")
    listed = component.annotations.keys() & logger.metadata_annotations
    if sum(len(key) + len(component.annotations[key]) for key in listed) > _MAX_ANNOTATION_CHARACTERS:
        cause = f"names annotations of over {_MAX_ANNOTATION_CHARACTERS} characters, too many for a header"
        yield Problem((*path, "metadataAnnotations"), cause, "list fewer")


def check_explainer(explainer: Component) -> Iterator[Problem]:
    art = explainer.written.get("art")
    has_containers = bool(explainer.pod.get("containers"))
    if art is None:
        if "alibi" in explainer.written:
            remedy = "write the explainer as `containers`"
            yield Problem((*explainer.path, "alibi"), "is no longer part of KServe's API", remedy)
        elif not has_containers:
            yield Problem((*explainer.path, "containers"), "is required", "add the explainer's, or `art`")
        return
    path = (*explainer.path, "art")
    if has_containers:
        yield Problem((*explainer.path, "containers"), "is set together with art", "keep one")
    if not art.get("type"):
        yield Problem((*path, "type"), "is required", "write SquareAttack")
    if art.get("storage"):
        yield Problem((*path, "storage"), "is not supported for an explainer", "use storageUri")
