"""InferenceGraph, from the manifest to its children and status."""

import msgspec
import pytest

from slipway.backends.cluster_references import observed_with
from slipway.errors import format_path
from slipway.kube.objects import AUTOSCALER, CONFIG_MAP, DEPLOYMENT, INGRESS, SERVICE, Workload
from slipway.planning.settings import PROCESSES
from slipway.planning.summary import State, Summary
from slipway.registry.kinds import KINDS
from slipway.serving.routing.hosts import assign_labels
from slipway.serving.service_urls import target_of
from slipway.traffic.graph import ISSUER_SUFFIX, step_headers
from slipway.traffic.table import TABLE_KEY, AccessRule, decode_table
from tests.builders import model, running, service
from tests.unit.serving.planning import planned, states
from tests.unit.world import CompleteLookup

AUTH = {"security.opendatahub.io/enable-auth": "true"}
EXPOSED = {"networking.kserve.io/visibility": "exposed"}
URL = {"serviceUrl": "http://elsewhere/path"}
MODEL = {"serviceName": "model"}


def node(router, *steps):
    return {"routerType": router, "steps": list(steps)}


def graph(root=None, *, annotations=None, labels=None, spec=None, **nodes):
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "InferenceGraph",
        "metadata": {"name": "flow", "annotations": annotations or {}, "labels": labels or {}},
        "spec": {"nodes": {"root": root or node("Sequence", URL), **nodes}, **(spec or {})},
    }


def table_of(world):
    return decode_table(world.children[CONFIG_MAP]["flow-router"]["data"][TABLE_KEY])


def steps_of(world):
    return table_of(world).upstreams[0].graph.nodes["root"].steps


def available(world):
    deployment = world.children[DEPLOYMENT]["flow"]
    owner = {"kind": "ReplicaSet", "name": "flow-a", "uid": "a", "controller": True}
    metadata = deployment["spec"]["template"]["metadata"] | {"name": "a", "ownerReferences": [owner]}
    world.pods["a"] = {"metadata": metadata, "status": running("flow")}
    deployment["status"] = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
    world.settle()
    return world


def problems_of(manifest):
    problems = KINDS["InferenceGraph"].check(msgspec.convert(manifest, Workload))
    return [
        (each.warning, f"{format_path(each.path).removeprefix('spec.nodes.')}: {each.cause}")
        for each in problems
    ]


def calls(name):
    return {"nodeName": name}


DOUBLING = {f"n{depth}": node("Ensemble", *2 * [calls(f"n{depth + 1}")]) for depth in range(8)}
CHAIN = {f"n{depth}": node("Sequence", calls(f"n{depth + 1}")) for depth in range(40)}
REFUSED = {
    "b.steps[1].nodeName: closes a cycle, so a request would never end: 'a' -> 'b' -> 'a'": graph(
        node("Sequence", calls("a")), a=node("Sequence", calls("b")), b=node("Sequence", URL, calls("a"))
    ),
    "root.steps[0].nodeName: closes a cycle": graph(node("Sequence", calls("root"))),
    "root.steps[0].nodeName: there is no node named 'absent'": graph(node("Sequence", calls("absent"))),
    "root: is required": graph(spec={"nodes": {"a": node("Sequence", URL)}}),
    "root.steps: is required": graph(node("Ensemble")),
    "root.steps[0]: calls nothing": graph(node("Sequence", {"name": "a"})),
    "root.steps[0].serviceUrl: is set together with serviceName": graph(node("Sequence", URL | MODEL)),
    "root.steps[0].serviceUrl: does not begin": graph(node("Sequence", {"serviceUrl": "model/predict"})),
    "root.steps[1].name: 'a' is used twice": graph(node("Sequence", *2 * [URL | {"name": "a"}])),
    "root.steps[0].name: '1' is used twice": graph(node("Ensemble", URL | {"name": "1"}, URL)),
    "root.steps[0].condition: has a pipe": graph(node("Switch", URL | {"condition": "a|b"})),
    "root.steps[0].condition: tests the answer": graph(node("Sequence", URL | {"condition": "a"})),
    "root.steps[1].weight: is required": graph(node("Splitter", URL | {"weight": 100}, URL)),
    "root.steps[1].weight: is negative": graph(node("Splitter", URL | {"weight": 101}, URL | {"weight": -1})),
    "root.steps: has weights that add up to 90": graph(node("Splitter", URL | {"weight": 90})),
    "spec.nodes: would make more than 200 calls": graph(
        node("Sequence", calls("n0")), **DOUBLING, n8=node("Sequence", URL)
    ),
    "spec.nodes: has nodes more than 32 deep": graph(
        node("Sequence", calls("n0")), **CHAIN, n40=node("Sequence", URL)
    ),
    "spec.nodes: has more than 200": graph(node("Sequence", *201 * [URL])),
    "metadata.annotations['slipway.dev/propagate-headers']: 'x-.*' is not": graph(
        annotations={"slipway.dev/propagate-headers": "X-.*"}
    ),
}


@pytest.mark.parametrize(("said", "manifest"), REFUSED.items(), ids=REFUSED)
def test_a_fault_is_named_by_its_field(said, manifest):
    ((is_warning, text),) = problems_of(manifest)
    assert not is_warning
    assert text.startswith(said)


WARNED = {
    "spare: is never reached": graph(spare=node("Sequence", URL)),
    "root.steps[0].condition: is missing": graph(node("Switch", URL)),
    "root.steps[0].condition: has an effect only": graph(node("Ensemble", URL | {"condition": "a"})),
    "root.steps[0].condition: looks for a key named": graph(node("Switch", URL | {"condition": "$.a"})),
    "root.steps[0].condition: always holds": graph(node("Switch", *2 * [URL | {"condition": "@this"}])),
    "root.steps[1].mapPredictionsToInstances: applies to the node's own input": graph(
        node("Sequence", URL, URL | {"mapPredictionsToInstances": True})
    ),
    "root.steps[0].weight: has an effect only": graph(node("Ensemble", URL | {"weight": 5})),
    "root.steps[0].data: '$response.predictions'": graph(
        node("Sequence", URL | {"data": "$response.predictions"})
    ),
    "spec.minReplicas": graph(spec={"minReplicas": 0}),
    "spec.scaleMetric": graph(spec={"scaleMetric": "rps", "scaleTarget": 500}),
    "spec.serviceAccountName": graph(spec={"serviceAccountName": "mine"}),
    "spec.routerTimeouts.serverIdle": graph(spec={"routerTimeouts": {"serverIdle": 5}}),
    "metadata.annotations['slipway.dev/balance']": graph(annotations={"slipway.dev/balance": "prefix"}),
}


@pytest.mark.parametrize(("said", "manifest"), WARNED.items(), ids=WARNED)
def test_what_has_no_effect_is_warned_of_and_the_graph_runs(said, manifest):
    ((is_warning, text),) = problems_of(manifest)
    assert is_warning
    assert text.startswith(said)
    assert states(available(planned(manifest)))["Ready"] == "True"


def own(*args, **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    return {"containers": [{"image": "own:1", "args": list(args), "env": variables}]}


PATHS = {
    "predictor/v1/models/model:predict": service(model()),
    "predictor/v2/models/model/infer": service(model(protocolVersion="v2")),
    "predictor/v2/models/iris/infer": service(
        model(runtime="kserve-mlserver", env=[{"name": "MLSERVER_MODEL_NAME", "value": "iris"}])
    ),
    "predictor/v2/models/a%20b/infer": service(**own("--model_name", "a b", PROTOCOL="v2")),
    "transformer/v1/models/front:predict": service(
        model(protocolVersion="v2"), spec={"transformer": own("--model_name=front")}
    ),
}


@pytest.mark.parametrize(("expected", "manifest"), PATHS.items(), ids=PATHS)
def test_a_service_is_called_at_its_entry_in_its_own_protocol(expected, manifest):
    role, _, path = expected.partition("/")
    (step,) = steps_of(planned(graph(node("Sequence", MODEL)), manifest))
    assert step.url == f"http://model-{role}.team.svc.cluster.local/{path}"


def test_status_names_each_step_that_is_not_ready_and_the_router_stays_as_it_is():
    world = available(
        planned(graph(node("Ensemble", MODEL, {"serviceName": "other"}, MODEL)), service(model()))
    )
    template = world.children[DEPLOYMENT]["flow"]["spec"]["template"]
    world.summaries["InferenceService", "team", "model"] = Summary(State.NOT_READY, "it has no GPU", "0")
    world.settle()
    assert world.message == (
        "spec.nodes.root.steps[0], spec.nodes.root.steps[2]: "
        "the InferenceService model is not ready: it has no GPU; "
        "spec.nodes.root.steps[1]: the InferenceService other does not exist"
    )
    assert (world.summary.state, world.summary.url) == (State.NOT_READY, "")

    world.others = [service(model()), service(model(), name="other")]
    for name in ("model", "other"):
        world.summaries["InferenceService", "team", name] = Summary(State.READY, "ready", "1")
    world.settle()
    assert (world.summary.state, world.summary.url) == (State.READY, "http://flow.team.svc.cluster.local")
    assert world.events[-1].reason == "InferenceGraphReady"
    assert world.children[DEPLOYMENT]["flow"]["spec"]["template"] == template
    assert world.wait(3600).plan().status == world.status


def test_a_local_graph_says_that_it_sees_only_its_own_files():
    world = planned(graph(node("Sequence", MODEL)), backend=PROCESSES)
    assert world.message.endswith("the InferenceService model is not among this run's files")


URL_TARGETS = {
    "http://a-predictor/v1": ("InferenceService", "team", "a", "predictor"),
    "https://a-b-explainer.other.svc:8443": ("InferenceService", "other", "a-b", "explainer"),
    " http://a-kserve-workload-svc.team.svc.cluster.local:8000": ("LLMInferenceService", "team", "a", ""),
    "http://a.team": ("InferenceGraph", "team", "a", ""),
    "http://a-predictor.team.example.com": None,
    "http://127.0.0.1:8000": None,
}


@pytest.mark.parametrize(("url", "expected"), URL_TARGETS.items())
def test_a_url_is_traced_to_the_workload_whose_service_it_names(url, expected):
    target = target_of(url, "team")
    assert (target and (target.kind, *target[1:])) == expected


def test_a_misspelt_service_and_a_knative_address_get_the_right_name():
    urls = ["http://model.team.svc.cluster.local/v1", "http://model-predictor.team/v1", "http://model.other"]
    manifest = graph(node("Ensemble", {"serviceName": "modle"}, *({"serviceUrl": url} for url in urls)))
    manifest["metadata"]["namespace"] = "team"
    observed = observed_with([service(model())], "team")
    problems = KINDS["InferenceGraph"].check_references(msgspec.convert(manifest, Workload), observed)
    assert [(each.warning, each.remedy.partition(",")[0]) for each in problems] == [
        (False, "did you mean 'model'?"),
        (True, "write model-predictor"),
    ]


def test_the_routers_own_fields_reach_its_pods_autoscaler_and_table():
    spec = {
        "minReplicas": 2,
        "maxReplicas": 5,
        "scaleMetric": "memory",
        "scaleTarget": 60,
        "nodeSelector": {"a": "b"},
        "resources": {"requests": {"cpu": "2"}},
        "timeout": 30,
        "routerTimeouts": {"serverWrite": 20, "serviceClient": 10},
    }
    world = planned(graph(spec=spec, annotations={"slipway.dev/propagate-headers": " X-A, x-b,"}))

    deployment = world.children[DEPLOYMENT]["flow"]["spec"]
    pod = deployment["template"]["spec"]
    assert "replicas" not in deployment
    assert (pod["nodeSelector"], pod["containers"][0]["resources"]["requests"]["cpu"]) == ({"a": "b"}, "2")
    autoscaler = world.children[AUTOSCALER]["flow"]["spec"]
    assert (autoscaler["minReplicas"], autoscaler["maxReplicas"]) == (2, 5)
    assert autoscaler["metrics"][0]["resource"]["name"] == "memory"
    record = table_of(world).upstreams[0].graph
    assert (record.timeout_seconds, record.step_timeout_seconds) == (20, 10)
    assert record.propagated_headers == ("x-a", "x-b")


@pytest.mark.parametrize("labels", [{}, EXPOSED])
def test_only_an_exposed_graph_gets_a_route(labels, monkeypatch):
    # This cluster has no OpenShift Routes.
    monkeypatch.setattr(CompleteLookup, "has_resource", lambda lookup, resource: False)
    world = available(planned(graph(labels=labels), ingress_domain="models.test"))
    assert list(world.children[INGRESS]) == (["flow"] if labels else [])
    assert world.summary.url == (
        "http://flow-team.models.test" if labels else "http://flow.team.svc.cluster.local"
    )


def test_a_service_does_not_take_a_graphs_host():
    holder = graph() | {"status": {"slipway": {"hosts": {"flow": "flow-a-team"}}}}
    holder["metadata"]["namespace"] = "a-team"
    world = planned(service(model(), name="flow-a"), holder)
    assert assign_labels(msgspec.convert(world.manifest, Workload), world.lookup)["flow-a"] != "flow-a-team"


def test_tokens_are_checked_against_the_graph_and_only_our_routers_are_selected():
    world = planned(graph(annotations=AUTH))
    assert table_of(world).access == AccessRule("team", "flow", "inferencegraphs", version="v1alpha1")
    assert world.children[SERVICE]["flow"]["spec"]["selector"]["component"] == "gateway"


def test_a_step_that_speaks_tls_is_trusted_by_its_own_certificate_without_its_key():
    protected = service(model(), annotations=AUTH | {"slipway.dev/tls-secret": "mine"})
    protected["status"] = {"address": {"url": "https://model-predictor.team.svc.cluster.local:8443"}}
    world = planned(graph(node("Sequence", MODEL)), protected)

    (step,) = steps_of(world)
    assert step.url.startswith("https://model-predictor.team.svc:8443/v1/")
    (volume,) = world.children[DEPLOYMENT]["flow"]["spec"]["template"]["spec"]["volumes"]
    assert volume["projected"]["sources"][0]["secret"]["items"] == [
        {"key": "tls.crt", "path": step.authority},
        {"key": "ca.crt", "path": step.authority + ISSUER_SUFFIX},
    ]


@pytest.mark.parametrize(
    ("on_graph", "on_model", "conditions", "given_the_token"),
    [
        ({}, {}, [], ["model", "open"]),
        (AUTH, {}, [], []),
        ({}, AUTH, [], ["model"]),
        (AUTH, AUTH, [], ["model"]),
        (AUTH, {}, [{"type": "AuthEnforced", "status": "True"}], ["model"]),
    ],
)
def test_a_token_of_the_clusters_goes_only_to_steps_that_ask_for_one(
    on_graph, on_model, conditions, given_the_token
):
    first = service(model(), annotations=dict(on_model)) | {"status": {"conditions": conditions}}
    second = service(model())
    second["metadata"]["name"] = "open"
    root = node("Ensemble", MODEL, {"serviceName": "open"}, URL)
    world = planned(graph(root, annotations=dict(on_graph)), first, second)

    record = table_of(world).upstreams[0].graph
    token = ("Authorization", "Bearer secret")
    given = [step.service for step in steps_of(world) if token in step_headers(record, step, [token])]
    assert given == given_the_token


@pytest.mark.parametrize(
    ("before", "after", "keeps_answering"), [({}, {}, True), (AUTH, AUTH, True), ({}, AUTH, False)]
)
def test_after_a_bad_edit_the_earlier_graph_answers_unless_it_should_now_be_closed(
    before, after, keeps_answering
):
    world = available(planned(graph(annotations=dict(before))))
    world.manifest["spec"]["nodes"]["root"]["steps"].append(calls("root"))
    world.manifest["metadata"]["annotations"] |= after
    world.settle()

    assert "spec.nodes.root.steps[1].nodeName: closes a cycle" in world.message
    assert world.summary.failed
    assert (states(world)["Ready"] == "True") is keeps_answering
    assert bool(world.children[DEPLOYMENT]) is keeps_answering


def test_an_edit_of_the_routers_pods_has_not_settled_until_they_are_replaced():
    world = available(planned(graph()))
    world.manifest["spec"]["nodeSelector"] = {"a": "b"}
    world.settle()
    assert (states(world)["Ready"], states(world)["LatestDeploymentReady"]) == ("True", "Unknown")


def test_a_stopped_graph_has_no_children():
    world = available(planned(graph()))
    world.manifest["metadata"]["annotations"]["serving.kserve.io/stop"] = "true"
    world.settle()
    assert world.summary.state is State.STOPPED
    assert world.plan().children == []
