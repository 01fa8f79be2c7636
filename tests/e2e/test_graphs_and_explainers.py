"""A graph, an explainer, the logger and the batcher, with other projects' real servers in their pods."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.e2e.project import Project, stream
from tests.examples import EXAMPLES
from tests.harness.commands import run
from tests.harness.services import service
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("kserve_programs.py").read_text()
# Debian's own Python, in the operator's image, finds packages here.
PYTHON = "/usr/bin/python3"
PACKAGES = {"name": "packages", "mountPath": "/usr/lib/python3/dist-packages"}
FLOWERS = {
    "inputs": [
        {
            "name": "flowers",
            "datatype": "FP64",
            "shape": [2, 4],
            "data": [5.1, 3.5, 1.4, 0.2, 7.7, 3.0, 6.1, 2.3],
        }
    ]
}
SMALL = {"requests": {"cpu": "10m", "memory": "64Mi"}}


def lent_packages(programs: Path) -> dict:
    """A volume with the packages of one of the harness's environments, in place of an image."""
    (folder,) = programs.parent.glob("lib/python*/site-packages")
    return {"name": "packages", "hostPath": {"path": str(folder)}}


def post(url: str, body: object, **headers: str) -> dict:
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


@pytest.mark.usefixtures("node")
def test_kserves_servers_with_an_explainer_a_batcher_and_a_logger(
    project: Project, operator_image, kserve_python
):
    def component(role: str, *arguments: str, **fields: object) -> dict:
        container = {
            "name": "kserve-container",
            "image": operator_image,
            "command": [PYTHON, "-c", PROGRAMS],
            "args": arguments,
            "env": [{"name": "ROLE", "value": role}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
            "resources": SMALL,
            "volumeMounts": [PACKAGES],
        }
        volumes = [lent_packages(kserve_python.parent)]
        return {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1, **fields}

    logger = {"url": "http://sink-predictor", "metadataHeaders": ["X-Team"], "metadataAnnotations": ["owner"]}
    sums = service(
        "sums",
        annotations={"owner": "100% Zoë"},
        predictor=component("predictor", "--model_name=sums", batcher={"maxBatchSize": 8, "maxLatency": 500}),
        transformer=component("transformer", logger=logger),
        explainer=component("explainer"),
    )
    project.slipway("run", "--cluster", "-", input=stream(service("sink", predictor=component("sink")), sums))
    conditions = {each["type"]: each["status"] for each in project.status("sums")["conditions"]}
    assert conditions["ExplainerReady"] == "True"
    model = f"{project.url('sums-transformer')}/v1/models/sums"

    # kube-proxy hears a moment late that the Service leads to the gateway.
    explained = eventually(lambda: _explanation(model), 60)
    assert explained == {"explanations": [20, 300]}

    def ask(number: int) -> dict:
        headers = {"Ce-Id": f"call-{number}", "X-Team": "blue"}
        return post(f"{model}:predict", {"instances": [f"{number} 0", f"0 {number}"]}, **headers)

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(ask, range(12)))
    assert [answer["predictions"] for answer in answers] == [[2 * n, 3 * n] for n in range(12)]
    assert 3 <= len({answer["batchId"] for answer in answers}) < 12

    def all_events() -> list[dict]:
        events = json.loads(project.fetch("sink-predictor", "/"))
        events = [event for event in events if event["id"].startswith("call-")]
        assert len(events) == 24
        return events

    logged = {(event["id"], event["type"]): event for event in eventually(all_events, 60)}
    request = logged["call-5", "org.kubeflow.serving.inference.request"]
    assert request["data"] == {"instances": ["5 0", "0 5"]}
    assert logged["call-5", "org.kubeflow.serving.inference.response"]["data"] == answers[5]
    origin = [request[key] for key in ("inferenceservicename", "namespace", "component")]
    assert origin == ["sums", project.namespace, "transformer"]
    assert json.loads(request["metadata"]) == {"X-Team": ["blue"]}
    assert json.loads(request["annotations"]) == {"owner": "100% Zoë"}


def _explanation(model: str) -> dict | None:
    try:
        return post(f"{model}:explain", {"instances": [[10, 100]]})
    except OSError:
        return None


def test_the_example_graph_asks_two_scikit_learn_models(
    project: Project, operator_image, mlserver_programs, provide_volume, tmp_path
):
    example = EXAMPLES / "graph-iris"
    run(mlserver_programs / "python", example / "train.py", tmp_path / "models")
    provide_volume("models", tmp_path / "models")
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "models"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    *services, graph = yaml.safe_load_all((example / "graph.yaml").read_text())
    for each in services:
        # MLServer's own image cannot be pulled here.
        predictor = each["spec"]["predictor"]
        predictor["volumes"] = [lent_packages(mlserver_programs)]
        predictor["model"] |= {
            "image": operator_image,
            "command": [PYTHON, "-m", "mlserver.cli.main", "start", "/mnt/models"],
            "env": [{"name": "MLSERVER_PARALLEL_WORKERS", "value": "0"}],
            "workingDir": "/tmp",
            "volumeMounts": [PACKAGES],
        }

    project.apply(graph)
    eventually(lambda: "linear does not exist" in project.slipway("why", "ig/iris", check=False).stdout, 120)
    result = project.slipway("run", "--cluster", "-", input=stream(claim, *services, graph))

    assert f"Ready: iris http://iris.{project.namespace}.svc.cluster.local\n" in result.stdout
    for each in services:
        project.url(f"{each['metadata']['name']}-predictor")
    answer = post(project.url("iris"), FLOWERS)
    species = {step: (reply["model_name"], reply["outputs"][0]["data"]) for step, reply in answer.items()}
    assert species == {"linear": ("linear", [0, 2]), "forest": ("forest", [0, 2])}
    assert "InferenceGraph" in project.slipway("list").stdout
    project.slipway("logs", "ig/iris")

    project.slipway("delete", "ig/iris")
    left = ("deployments,services,configmaps,roles", "-l", "serving.kserve.io/inferencegraph", "-o", "name")
    eventually(lambda: not project.kubectl("get", *left).stdout, 120, interval=0.5)
