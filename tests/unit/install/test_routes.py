"""What a take-over says of the routes that KServe made."""

import pytest

from slipway.install.routes import route_obstacles
from tests.builders import model, service

SERVICE = service(model(), name="iris")
SERVICE["metadata"] |= {"namespace": "team", "uid": "1"}
HOSTS = ("iris-team.ml.test", "iris-predictor-team.ml.test")
DOMAIN = "--ingress-domain=ml.test"


def route(kind, spec, owner="1"):
    owners = [{"kind": "InferenceService", "uid": owner, "controller": True}]
    metadata = {"name": "iris", "namespace": "team", "ownerReferences": owners}
    return {"kind": kind, "metadata": metadata, "spec": spec}


def ingress(*hosts, owner="1", **spec):
    return route("Ingress", {"rules": [{"host": each} for each in hosts], **spec}, owner)


NGINX = ingress(*HOSTS, ingressClassName="nginx")
ON_A_GATEWAY = route(
    "HTTPRoute", {"hostnames": HOSTS[:1], "parentRefs": [{"name": "in", "namespace": "edge"}]}
)

CASES = {
    "another's route is not ours to keep": (ingress("shop.test", owner="2"), [], ""),
    "no domain": (ingress(*HOSTS), [], f"[{DOMAIN}]"),
    "the domain": (ingress(*HOSTS), [DOMAIN], ""),
    "the domain as two words": (ingress(*HOSTS), ["--log-level=debug", *DOMAIN.split("=")], ""),
    "no class": (NGINX, [DOMAIN], f"[{DOMAIN}, --ingress-class=nginx]"),
    "the class": (NGINX, [DOMAIN, "--ingress-class=nginx"], ""),
    "no gateway": (ON_A_GATEWAY, [DOMAIN], f"[{DOMAIN}, --gateway=edge/in]"),
    "the gateway alone": (ON_A_GATEWAY, ["--gateway=edge/in"], f"[{DOMAIN}, --gateway=edge/in]"),
    "the gateway and the domain": (ON_A_GATEWAY, ["--gateway=edge/in", DOMAIN], ""),
    "no routes, by choice": (NGINX, ["--disable-ingress-creation"], ""),
    "another domain": (ingress(HOSTS[0]), ["--ingress-domain=ml.tset"], f"lose the host {HOSTS[0]},"),
    "a further host": (ingress(*HOSTS, "iris.team.ml.test"), [DOMAIN], "lose the host iris.team.ml.test,"),
}


@pytest.mark.parametrize(("made", "flags", "words"), CASES.values(), ids=CASES)
def test_no_route_is_dropped_unasked(made, flags, words):
    obstacles = route_obstacles([made], [SERVICE], flags)
    assert len(obstacles) == (1 if words else 0)
    assert words in "".join(obstacles)
