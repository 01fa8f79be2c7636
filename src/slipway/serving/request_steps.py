"""Turns a component's `logger` and `batcher` into the gateway's rules."""

from yarl import URL

from slipway.api.request_steps import DEFAULT_SINK, LoggerSpec
from slipway.planning.observed import Observed
from slipway.serving.inference_service import Component, InferenceService
from slipway.serving.service_urls import target_of
from slipway.traffic.batches import DEFAULT_MAX_INSTANCES, DEFAULT_MAX_LATENCY_MS, BatchRule
from slipway.traffic.log_events import LogRule

_BUCKET_SCHEMES = ("s3", "s3a", "gs", "abfs", "abfss", "wasb", "wasbs")
# KServe takes an https URL on these hosts for a container in Azure.
_BUCKET_HOSTS = (".blob.core.windows.net", ".dfs.core.windows.net")


def sink_of(logger: LoggerSpec) -> str:
    return logger.url.strip() or DEFAULT_SINK


def logs_to_a_bucket(logger: LoggerSpec) -> bool:
    scheme, _, rest = sink_of(logger).lower().partition("://")
    return scheme in _BUCKET_SCHEMES or rest.partition("/")[0].endswith(_BUCKET_HOSTS)


def _reachable(url: str, namespace: str, observed: Observed) -> str:
    """No name of a Service resolves on one machine, so the URL is moved to where its workload answers."""
    target = None if observed.backend.has_control_plane else target_of(url, namespace)
    if target is None:
        return url
    summary = observed.lookup.summary_of(target.kind, target.namespace, target.name)
    address = summary.addresses.get(target.role) if summary else None
    return address + URL(url).raw_path_qs if address else url


def log_rule(service: InferenceService, component: Component, observed: Observed) -> LogRule | None:
    logger = component.options.logger
    if logger is None or logs_to_a_bucket(logger):
        return None
    annotations = component.annotations
    return LogRule(
        url=_reachable(sink_of(logger), service.namespace, observed),
        service=service.name,
        namespace=service.namespace,
        component=component.role,
        logs_requests=logger.mode != "response",
        logs_answers=logger.mode != "request",
        metadata_headers=tuple(name.strip() for name in logger.metadata_headers),
        annotations={key: annotations[key] for key in logger.metadata_annotations if key in annotations},
    )


def batch_rule(component: Component) -> BatchRule | None:
    batcher = component.options.batcher
    if batcher is None:
        return None
    return BatchRule(
        max_instances=max(batcher.max_batch_size, 0) or DEFAULT_MAX_INSTANCES,
        max_latency_ms=max(batcher.max_latency, 0) or DEFAULT_MAX_LATENCY_MS,
    )
