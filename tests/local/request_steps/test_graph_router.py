import asyncio
from collections import Counter

import pytest
from aiohttp import web

from slipway.traffic.graph import Graph, GraphNode, GraphStep, RouterType
from tests.harness.daemons import free_port


async def models(request):
    """The path names the model."""
    body = await request.json()
    match request.path.removeprefix("/"):
        case "double":
            return web.json_response({"predictions": [2 * each for each in body["instances"]]})
        case "missing":
            return web.json_response({"error": "missing"}, status=404)
        case "page":
            return web.Response(status=502, text="Bad Gateway")
        case "headers":
            return web.json_response({name.lower(): value for name, value in request.headers.items()})
        case "hang":
            await asyncio.sleep(600)
    return web.json_response({request.path.removeprefix("/"): body})


def step(path: str, **fields) -> dict:
    return {"key": path, "path": path, **fields}


@pytest.fixture
def graph(loopback):
    """Each node is given as its router's name and its steps. Returns the graph's URL."""

    async def start(options=(), **nodes) -> str:
        origin = await loopback.server(models)

        def built(path="", **fields):
            return GraphStep(**{"url": f"{origin}/{path}" if path else ""} | fields)

        table = {
            name: GraphNode(RouterType(router), tuple(built(**each) for each in steps))
            for name, (router, *steps) in nodes.items()
        }
        return await loopback.gateway(graph=Graph(table, **dict(options)))

    return start


INPUT = {"instances": [1, 6]}
DOUBLED = {"predictions": [2, 12]}
MISSING = {"error": "missing"}
CASES = {
    "a step gets the node's input": (["Sequence", step("double"), step("b")], 200, {"b": INPUT}),
    "or the last answer": (["Sequence", step("double"), step("b", takes_response=True)], 200, {"b": DOUBLED}),
    "predictions become instances": (
        ["Sequence", step("double"), step("double", takes_response=True, maps_predictions=True)],
        200,
        {"predictions": [4, 24]},
    ),
    "a condition that holds goes on": (
        ["Sequence", step("double"), step("b", condition="predictions.#(>10)")],
        200,
        {"b": INPUT},
    ),
    "one that does not returns the last answer": (
        ["Sequence", step("double"), step("b", condition="predictions.#(>12)")],
        200,
        DOUBLED,
    ),
    "a soft failure goes on": (["Sequence", step("missing"), step("b")], 200, {"b": INPUT}),
    "a hard failure ends the node": (["Sequence", step("missing", is_hard=True), step("b")], 404, MISSING),
    "a switch takes the first match": (
        [
            "Switch",
            step("a", condition="other"),
            step("b", condition="instances"),
            step("c", condition="[@this]"),
        ],
        200,
        {"b": INPUT},
    ),
    "an ensemble keeps soft failures": (
        ["Ensemble", step("double"), step("missing"), step("page")],
        200,
        {"double": DOUBLED, "missing": MISSING, "page": "Bad Gateway"},
    ),
    "its first hard failure does not wait for later steps": (
        ["Ensemble", step("a"), step("missing", is_hard=True), step("page", is_hard=True), step("hang")],
        404,
        MISSING,
    ),
    "a step may be a node": (
        ["Ensemble", {"key": "0", "node": "inner"}, step("a")],
        200,
        {"0": DOUBLED, "a": {"a": INPUT}},
    ),
}


@pytest.mark.parametrize(("root", "status", "body"), CASES.values(), ids=CASES)
async def test_routers(loopback, graph, root, status, body):
    url = await graph(root=root, inner=["Sequence", step("double")])
    assert await loopback.post(url, INPUT) == (status, body)


ERRORS = {
    "no match": (["Switch", step("a", condition="other"), step("b")], 404, "no condition of node root holds"),
    "no JSON to test": (["Sequence", step("page"), step("b", condition="a")], 500, "step b of node root has"),
    "no address": (
        ["Sequence", {"key": "0", "service": "iris"}],
        503,
        "(InferenceService iris) has no address",
    ),
    "too slow": (["Sequence", step("hang")], 504, "the graph did not answer within 0.2 s"),
}


@pytest.mark.parametrize(("root", "status", "said"), ERRORS.values(), ids=ERRORS)
async def test_the_routers_own_errors_say_where(loopback, graph, root, status, said):
    url = await graph({"timeout_seconds": 0.2 if status == 504 else None}, root=root)
    actual, body = await loopback.post(url, INPUT)
    assert actual == status
    assert said in body["error"]["message"]


async def test_an_unreachable_step_fails_the_request_even_if_it_is_soft(loopback, graph, caplog):
    url = await graph(root=["Ensemble", step("a"), {"key": "gone", "url": f"http://127.0.0.1:{free_port()}"}])
    status, body = await loopback.post(url, INPUT)
    assert status == 500
    assert body["error"]["message"].startswith("step gone of node root: ")
    assert caplog.messages == [body["error"]["message"]]


async def test_a_soft_steps_error_is_logged_once(loopback, graph, caplog):
    url = await graph(root=["Sequence", step("missing"), step("b")])
    assert [(await loopback.post(url, INPUT))[0] for _ in range(2)] == [200, 200]
    assert caplog.messages == ["step missing of node root: /missing answered 404"]


async def test_a_splitter_gives_each_step_exactly_its_share(loopback, graph):
    url = await graph(root=["Splitter", step("a", weight=20), step("b", weight=80), step("c", weight=0)])
    answers = [await loopback.post(url, INPUT) for _ in range(20)]
    assert Counter(name for _, body in answers for name in body) == {"a": 4, "b": 16}


async def test_only_a_service_gets_the_token_and_only_listed_headers_pass(loopback, graph):
    steps = [step("headers", key="service", service="iris"), step("headers", key="url")]
    url = await graph({"propagated_headers": ("x-team", "authorization")}, root=["Ensemble", *steps])
    sent = {"authorization": "a", "x-slipway-token": "b", "traceparent": "c", "x-team": "d", "cookie": "e=f"}

    _, seen = await loopback.post(url, INPUT, **sent)

    assert seen["service"].keys() & sent == {"authorization", "x-slipway-token", "traceparent", "x-team"}
    assert seen["url"].keys() & sent == {"traceparent", "x-team"}


async def test_a_last_step_is_streamed(loopback, graph):
    first_has_arrived = asyncio.Event()

    async def talker(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"first\n")
        await first_has_arrived.wait()
        await response.write(b"second\n")
        return response

    last = ["Splitter", {"key": "0", "url": await loopback.server(talker), "weight": 100}]
    url = await graph(root=["Sequence", step("a"), {"key": "1", "node": "last"}], last=last)

    async with loopback.session.post(url, json=INPUT) as answer:
        assert (answer.content_type, await answer.content.readline()) == ("text/event-stream", b"first\n")
        first_has_arrived.set()
        assert await answer.content.read() == b"second\n"


async def test_a_url_that_leads_back_to_the_graph_ends(loopback):
    port = free_port()
    root = GraphNode(RouterType.SEQUENCE, (GraphStep("0", url=f"http://127.0.0.1:{port}"),))
    url = await loopback.gateway(port=port, graph=Graph({"root": root}))
    assert (await loopback.post(url, INPUT))[0] == 508


async def test_a_condition_is_tested_on_a_large_body(loopback, graph):
    url = await graph(root=["Switch", step("a", condition="b.#(>1)"), step("double", condition="b.#(>0)")])
    body = INPUT | {"b": [*(1000 * [["x" * 300]]), 1]}
    assert await loopback.post(url, body) == (200, DOUBLED)
