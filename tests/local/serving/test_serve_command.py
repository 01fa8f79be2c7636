"""`slipway serve` with other projects' servers. The tutorial's test covers a transformers model."""

import json
import os
import urllib.request

import pytest

from tests.harness.commands import run

pytestmark = pytest.mark.slow

TRAIN_IRIS = """
import joblib, sklearn.datasets, sklearn.tree
flowers = sklearn.datasets.load_iris(return_X_y=True)
joblib.dump(sklearn.tree.DecisionTreeClassifier().fit(*flowers), "My tree.pkl")
"""


@pytest.fixture
def served(folder):
    """Serves a source in the background, and returns its address."""

    def start(source, programs):
        env = os.environ | {"PATH": f"{os.environ['PATH']}:{programs}"}
        started = folder.slipway("serve", source, "--name=model", "--detach", env=env)
        assert started.returncode == 0, started.stderr
        waited = folder.slipway("wait", "model", "--local", "-o", "json")
        assert waited.returncode == 0, waited.stdout
        return json.loads(waited.stdout)[0]["url"]

    yield start
    folder.slipway("stop", "model", "--local")


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def test_a_scikit_learn_model_under_any_name(folder, served, mlserver_programs):
    run(mlserver_programs / "python", "-c", TRAIN_IRIS, cwd=folder.path)
    url = served("My tree.pkl", mlserver_programs)
    flower = {"name": "flower", "shape": [1, 4], "datatype": "FP32", "data": [6.3, 3.3, 6.0, 2.5]}
    assert post(f"{url}/v2/models/model/infer", {"inputs": [flower]})["outputs"][0]["data"] == [2]


def test_a_gguf_file(served, llama_programs, tiny_gguf):
    url = served(tiny_gguf, llama_programs)
    reply = post(f"{url}/v1/completions", {"prompt": "one", "max_tokens": 2, "ignore_eos": True})
    assert (reply["model"], reply["usage"]["completion_tokens"]) == ("model", 2)
