import hashlib
import random
import re
from dataclasses import replace

import msgspec
import pytest

from slipway.kube.objects import HTTP_ROUTE, INGRESS, ROUTE, SERVICE, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from tests.builders import model, service
from tests.unit.serving.planning import planned, ready, serving, states
from tests.unit.world import NOON

INSIDE = "http://model-predictor.team.svc.cluster.local"


@pytest.mark.parametrize(
    ("settings", "kinds", "url"),
    [
        ({}, [], INSIDE),
        ({"ingress_class": "nginx"}, [], INSIDE),
        ({"ingress_domain": "svc.cluster.local"}, [], INSIDE),
        ({"ingress_domain": "svc.corp.test"}, [INGRESS], "http://model-team.svc.corp.test"),
        ({"ingress_domain": "a.test", "creates_ingress": False}, [], "http://model-team.a.test"),
        ({"gateway": "infra/main"}, [HTTP_ROUTE], "http://model-team.example.com"),
    ],
)
def test_routes_are_made_only_for_a_domain_or_a_gateway(settings, kinds, url):
    world = ready(service(model()), **settings)
    assert [each for each in (INGRESS, HTTP_ROUTE, ROUTE) if world.children[each]] == kinds
    assert world.status["url"] == url


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("how", ["no domain", "a label", "Knative's label", "the predictor's label"])
def test_a_route_that_is_no_longer_wanted_closes_whatever_the_spec_says(how, broken):
    world = serving()
    if how == "no domain":
        world.settings = replace(world.settings, ingress_domain="")
    else:
        holder = world.manifest["spec"]["predictor"] if "predictor" in how else world.manifest["metadata"]
        domain = "knative.dev" if "Knative" in how else "kserve.io"
        holder["labels"] = {f"networking.{domain}/visibility": "cluster-local"}
    if broken:
        world.manifest["spec"]["predictor"]["model"]["runtime"] = "none"
    world.settle()
    assert (states(world)["Ready"], world.children[INGRESS], world.status["url"]) == ("True", {}, INSIDE)


@pytest.mark.parametrize(("fields", "expected"), [({}, None), ({"timeout": 90}, {"request": "90s"})])
def test_an_http_route_has_a_time_limit_only_if_the_service_has(fields, expected):
    world = ready(service(model(), **fields), gateway="infra/main")
    (rule,) = world.children[HTTP_ROUTE]["model"]["spec"]["rules"]
    assert rule.get("timeouts") == expected


def test_the_longest_name_still_makes_valid_labels_and_hosts():
    world = planned(service(model(), name="m" * 53), ingress_domain="a.test")
    (made,) = world.children[SERVICE].values()
    assert len(made["spec"]["selector"]["app"]) == 63
    assert max(map(len, world.status["slipway"]["hosts"].values())) == 63


class Namespaces:
    """Services that are planned beside each other."""

    def __init__(self, **settings):
        self.settings = Settings(ingress_domain="a.test", **settings)
        self.manifests = []

    def add(self, name, namespace, status=None, **options):
        manifest = service(model(), name=name, **options) | {"status": status or {}}
        manifest["metadata"]["namespace"] = namespace
        self.manifests.append(manifest)
        return manifest

    def plan(self, manifest):
        observed = Observed(NOON, FileLookup(self.manifests, "", self.settings), settings=self.settings)
        plan = KINDS["InferenceService"].plan(msgspec.convert(manifest, Workload), observed)
        manifest["status"] = plan.status
        return [each.build() for each in plan.children if each.resource in (INGRESS, HTTP_ROUTE, ROUTE)]

    def hosts(self, manifest):
        return [host for each in self.plan(manifest) for host in hosts_in(each["spec"])]


def hosts_in(spec):
    return spec.get("hostnames") or [rule["host"] for rule in spec["rules"]]


PAIRS = [
    (("risk", "eu-bank"), ("risk-eu", "bank")),
    (("risk", "bank"), ("risk-predictor", "bank")),
    (("risk", "bank"), ("risk", "predictor-bank")),
]


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize(("first", "second"), [*PAIRS, *(pair[::-1] for pair in PAIRS)])
def test_a_newcomer_neither_takes_nor_changes_a_host(first, second, stopped):
    cluster = Namespaces()
    old = cluster.add(*first)
    hosts = cluster.hosts(old)
    assert hosts[0] == f"{first[0]}-{first[1]}.a.test"
    if stopped:
        old["metadata"]["annotations"] = {"serving.kserve.io/stop": "true"}
        cluster.plan(old)

    newcomers = cluster.hosts(new := cluster.add(*second))
    old["metadata"]["annotations"] = {}
    assert (set(hosts) & set(newcomers), cluster.hosts(old)) == (set(), hosts)

    cluster.manifests.remove(old)
    assert cluster.hosts(new) == newcomers


def test_a_host_that_only_status_url_records_is_kept():
    cluster = Namespaces()
    old = cluster.add("risk", "eu-bank", {"url": "http://risk-eu-bank.a.test"})
    assert "risk-eu-bank.a.test" not in cluster.hosts(cluster.add("risk-eu", "bank"))
    assert "risk-eu-bank.a.test" in cluster.hosts(old)


def test_a_shortened_host_cannot_be_spelled_by_another_service():
    cluster = Namespaces()
    name = "m" * 50
    digest = hashlib.sha256(f"{name}-{'n' * 20}".encode()).hexdigest()
    label = f"{name}-nnn-{digest[:8]}"
    old = cluster.add(name, "n" * 20, {"url": f"http://{label}.a.test"})
    assert cluster.hosts(old)[0] == f"{label}.a.test"
    assert f"{label}.a.test" not in cluster.hosts(cluster.add(name, label.removeprefix(f"{name}-")))


def test_an_openshift_route_asks_for_a_host_of_its_own_if_the_usual_one_is_taken():
    cluster = Namespaces()
    exposed = {"networking.kserve.io/visibility": "exposed"}
    (first,) = cluster.plan(cluster.add("risk", "eu-bank", labels=exposed))
    (second,) = cluster.plan(cluster.add("risk-eu", "bank", labels=exposed))
    assert "subdomain" not in first["spec"]
    assert second["spec"]["subdomain"].endswith("-risk-eu-bank")


@pytest.mark.parametrize("seed", range(5))
def test_no_two_services_share_a_host_or_a_routes_name(seed):
    chance = random.Random(seed)
    cluster = Namespaces(gateway="infra/main")

    def name():
        return "-".join(chance.choices(["a", "predictor", "transformer"], k=chance.randint(1, 2)))

    for identity in sorted({(name(), name()) for _ in range(40)}):
        extras = [{}, {"spec": {"transformer": {"containers": [{"image": "front:1"}]}}}]
        manifest = cluster.add(*identity, **chance.choice(extras))
        manifest["spec"]["predictor"]["name"] = chance.choice(["", "a"])
    chance.shuffle(cluster.manifests)
    routes = [route for each in cluster.manifests for route in cluster.plan(each)]
    hosts = [route["spec"]["hostnames"][0] for route in routes]
    names = {(route["metadata"]["namespace"], route["metadata"]["name"]) for route in routes}
    assert len(set(hosts)) == len(names) == len(routes)
    assert all(re.fullmatch(r"[a-z0-9][-a-z0-9]{0,61}[a-z0-9]\.a\.test", host) for host in hosts)
    assert [host for each in cluster.manifests for host in cluster.hosts(each)] == hosts


@pytest.mark.parametrize("value", ["Cluster-Local", "clusterlocal", "private"])
def test_a_slip_in_the_visibility_label_exposes_nothing(value):
    world = serving()
    world.manifest["metadata"]["labels"] = {"networking.kserve.io/visibility": value}
    world.settle()
    assert (world.children[INGRESS], world.status["url"]) == ({}, INSIDE)
    assert "so the service gets no route" in world.events[-1].message
