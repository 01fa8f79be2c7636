"""A graph, an explainer, the logger and the batcher under `slipway run`."""

import json
import urllib.error
import urllib.request

import pytest

from tests.harness.daemons import free_port
from tests.harness.dashboard import Dashboard
from tests.harness.services import container, service
from tests.harness.waiting import eventually

# Doubles its instances, and names its role and the path. It keeps the bodies of events in a file.
SERVER = """
import json, os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "Ce-Id" in self.headers:
            with open(os.environ["EVENTS"], "ab") as events:
                events.write(body + b"\\n")
        doubled = [2 * each for each in json.loads(body).get("instances", ())]
        answer = json.dumps({"predictions": doubled, "role": os.environ["ROLE"], "path": self.path}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def graph(*steps: dict, **annotations: str) -> dict:
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "InferenceGraph",
        "metadata": {"name": "chain", "annotations": annotations},
        "spec": {"nodes": {"root": {"routerType": "Sequence", "steps": steps}}},
    }


def test_a_graph_whose_service_is_missing_is_refused_before_anything_starts(folder):
    first = service("first", predictor={"containers": [container("exec sleep 600")]})
    manifests = [first, graph({"serviceName": "frist"})]
    (folder.path / "graph.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))

    result = folder.slipway("run", "--processes", "graph.yaml")
    assert result.returncode == 2
    assert "frist is not among this run's files; did you mean 'first'?" in result.stderr


@pytest.mark.parametrize("step", [{"serviceName": "first"}, {"serviceUrl": "http://first-predictor/any"}])
def test_a_graph_whose_service_fails_to_load_ends_the_run(folder, step):
    first = service("first", predictor={"containers": [container("exit 3")]})
    (folder.path / "graph.yaml").write_text("\n---\n".join(map(json.dumps, [first, graph(step)])))

    result = folder.slipway("run", "--processes", "graph.yaml")
    assert result.returncode == 1
    assert "InferenceGraph chain cannot go on: the InferenceService first did not start" in result.stdout


@pytest.mark.slow
def test_a_protected_graph_passes_the_token_to_a_protected_step(serve, folder):
    protected = {"security.opendatahub.io/enable-auth": "true"}
    predictor = {"containers": [container('exec python -c "$SERVER"', SERVER=SERVER, ROLE="first")]}
    serving = serve(
        service("first", predictor=predictor, annotations=protected),
        graph({"serviceName": "first"}, **protected),
    )

    with pytest.raises(urllib.error.HTTPError, match="401"):
        serving.fetch("chain", "/", b"{}")
    token = (folder.path / ".slipway/token").read_text().strip()
    request = urllib.request.Request(
        serving.url("chain"), b'{"instances": [2]}', {"Authorization": f"Bearer {token}"}
    )
    with urllib.request.urlopen(request, timeout=60) as answer:
        assert json.load(answer)["predictions"] == [4]


def test_a_graph_of_services_with_an_explainer_a_batcher_and_a_logger(serve, folder):
    events = folder.path / "events"
    second_port = free_port()

    def component(role: str, **fields) -> dict:
        script = container('exec python -c "$SERVER"', SERVER=SERVER, ROLE=role, EVENTS=str(events))
        return {"containers": [script], **fields}

    logger = {"url": "http://first-predictor.default/events", "mode": "request"}
    steps = [
        {"serviceName": "first"},
        {"serviceName": "second", "data": "$response", "mapPredictionsToInstances": True},
        {"serviceUrl": "http://second-explainer.default.svc/why?a=1", "condition": "predictions.#(==0)"},
    ]
    serving = serve(
        service("first", predictor=component("first")),
        service(
            "second",
            predictor=component("second", logger=logger, batcher={"maxLatency": 1}),
            explainer=component("explainer"),
            annotations={"slipway.dev/local-port": str(second_port)},
        ),
        graph(*steps),
    )

    answer = json.loads(serving.fetch("chain", "/", b'{"instances": [1, 5]}'))
    assert (answer["predictions"], "batchId" in answer) == ([4, 20], True)
    eventually(lambda: events.exists() and events.read_text() == '{"instances":[2,10]}\n')
    by_url = json.loads(serving.fetch("chain", "/", b'{"instances": [0]}'))
    assert (by_url["role"], by_url["path"]) == ("explainer", "/why?a=1")
    assert serving.url("second").endswith(f":{second_port}")
    explained = json.loads(serving.fetch("second", "/v1/models/second:explain", b"{}"))
    assert (explained["role"], explained["path"]) == ("explainer", "/v1/models/second:explain")

    assert "chain is a graph" in folder.slipway("chat", "chain", "Hello").stderr
    with Dashboard("--local", cwd=folder.path) as dashboard:
        assert serving.url("chain") in dashboard.holder().get("/models/default/InferenceGraph/chain").text

    stopped = folder.slipway("stop", "first", "--local")
    assert stopped.returncode == 0, stopped.stderr
    serving.wait_for(r"InferenceGraph chain: spec.nodes.root.steps\[0\]: the InferenceService first is not")
    assert folder.slipway("why", "chain", "--local").stdout.endswith("first is not running\n")
