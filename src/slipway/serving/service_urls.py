"""Recognizes a URL that leads to another workload, by the name of that one's Service."""

import re
from typing import NamedTuple

from yarl import URL

from slipway.api.inference_graph import INFERENCE_GRAPH
from slipway.api.kserve import INFERENCE_SERVICE
from slipway.api.llm import LLM_SERVICE
from slipway.kube.objects import Resource

_IN_A_CLUSTER = re.compile(r"(?P<service>[-a-z0-9]+)(\.(?P<namespace>[-a-z0-9]+)(\.svc(\..*)?)?)?")
_OF_A_COMPONENT = re.compile(r"(?P<name>.+)-(?P<role>predictor|transformer|explainer)")
_OF_AN_LLM = "-kserve-workload-svc"


class UrlTarget(NamedTuple):
    """The workload that would own a URL's host. It need not exist."""

    resource: Resource
    namespace: str
    name: str
    # Of an InferenceService, the component.
    role: str = ""

    @property
    def kind(self) -> str:
        return self.resource.kind


def target_of(url: str, own_namespace: str) -> UrlTarget | None:
    """For a URL that has passed its checks. None if its host cannot be a Service."""
    host = _IN_A_CLUSTER.fullmatch(URL(url.strip()).raw_host or "")
    if host is None:
        return None
    service = host["service"]
    namespace = host["namespace"] or own_namespace
    if component := _OF_A_COMPONENT.fullmatch(service):
        return UrlTarget(INFERENCE_SERVICE, namespace, component["name"], component["role"])
    if service.endswith(_OF_AN_LLM):
        return UrlTarget(LLM_SERVICE, namespace, service.removesuffix(_OF_AN_LLM))
    return UrlTarget(INFERENCE_GRAPH, namespace, service)
