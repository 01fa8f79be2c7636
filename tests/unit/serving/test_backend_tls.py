"""An HTTPRoute cannot say that its Service speaks TLS, so the owner is told what else to write."""

import pytest

from slipway.kube.objects import ROUTE
from tests.builders import model, service
from tests.unit.serving.planning import planned, warnings_of
from tests.unit.serving.test_graphs import AUTH, EXPOSED, graph
from tests.unit.world import CompleteLookup

WITH_TLS = AUTH | {"slipway.dev/tls-secret": "certificate"}


def is_warned(manifest, **settings):
    return any("BackendTLSPolicy" in warning for warning in warnings_of(planned(manifest, **settings)))


@pytest.mark.parametrize(
    "manifest", [service(model(), annotations=WITH_TLS), graph(annotations=WITH_TLS, labels=EXPOSED)]
)
def test_only_an_http_route_needs_a_policy(manifest, monkeypatch):
    monkeypatch.setattr(CompleteLookup, "has_resource", lambda self, resource: resource != ROUTE)
    assert is_warned(manifest, gateway="infra/edge")
    assert not is_warned(manifest, ingress_domain="models.test")


def test_a_service_without_tls_needs_none():
    assert not is_warned(service(model()), gateway="infra/edge")
