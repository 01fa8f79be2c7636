"""Models that have to be fetched first, and servers other than ours."""

import json
import os
import re

import pytest

from tests.harness.commands import run
from tests.harness.dashboard import Dashboard, send_as_curl
from tests.harness.services import data_connection, file_runtime, model, service

TRAIN_IRIS = """
import joblib, sklearn.datasets, sklearn.tree
flowers = sklearn.datasets.load_iris(return_X_y=True)
joblib.dump(sklearn.tree.DecisionTreeClassifier().fit(*flowers), "iris/model.joblib")
"""


def in_bucket(model_format: str, path: str) -> dict:
    return service("stored", predictor=model(model_format, storage={"key": "bucket", "path": path}))


def test_gpt2_comes_from_a_bucket_once(serve, folder, minio, gpt2_folder):
    minio.upload_folder(gpt2_folder, "served/gpt2")
    files = data_connection(minio), file_runtime(), in_bucket("huggingface", "served/gpt2")

    first = serve(*files, env=os.environ | {"OMP_NUM_THREADS": "1"})
    reply = json.loads(first.fetch("stored", "/v1/completions", b'{"prompt": "1, 2, 3,", "max_tokens": 1}'))
    assert reply["choices"][0]["text"] == " 4"
    assert first.interrupt() == 0

    # Loading the model again would prove nothing more.
    second = serve(*files[:2], in_bucket("files", "served/gpt2"))
    assert second.fetch("stored", "/config.json") == (gpt2_folder / "config.json").read_text()
    assert ["since it was cached" in each.output for each in (first, second)] == [False, True]
    assert run("grep", "-rlI", minio.secret_key, folder.path / ".slipway", check=False).returncode == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "has nothing at 'absent'"),
        ({"AWS_SECRET_ACCESS_KEY": "not-the-right-key"}, "the keys of the data connection bucket"),
    ],
    ids=["empty prefix", "wrong credentials"],
)
def test_a_fetch_that_fails_ends_the_run_with_its_cause(folder, minio, changes, cause):
    result = folder.run(data_connection(minio, **changes), file_runtime(), in_bucket("files", "absent"))

    assert result.returncode == 1
    (verdict,) = (line for line in result.stdout.splitlines() if line.startswith("InferenceService stored"))
    assert cause in verdict
    assert "Traceback" not in result.stdout + result.stderr
    assert "not-the-right-key" not in result.stdout + result.stderr


def test_mlserver_answers_an_open_inference_request(serve, folder, mlserver_programs):
    (folder.path / "iris").mkdir()
    run(mlserver_programs / "python", "-c", TRAIN_IRIS, cwd=folder.path)
    # A cluster would choose KServe's own server, which is not installed.
    predictor = model("sklearn", storageUri="pvc://flowers")
    env = os.environ | {"PATH": os.environ["PATH"] + os.pathsep + str(mlserver_programs)}
    # MLServer's gRPC port is 9000 too, so it has to make way.
    iris = service("iris", predictor=predictor, annotations={"slipway.dev/local-port": "9000"})
    serving = serve(iris, flags=["--volume=flowers=iris"], env=env)

    rows = [[5.1, 3.5, 1.4, 0.2], [6.3, 3.3, 6.0, 2.5]]
    request = {"inputs": [{"name": "flowers", "shape": [2, 4], "datatype": "FP32", "data": rows}]}
    reply = json.loads(serving.fetch("iris", "/v2/models/iris/infer", json.dumps(request).encode()))

    assert reply["outputs"][0]["data"] == [0, 2]
    assert serving.url("iris") == "http://127.0.0.1:9000"
    assert "iris gets the runtime kserve-mlserver, since kserve-sklearnserver is not" in serving.output
    with Dashboard("--local", cwd=folder.path) as dashboard:
        holder = dashboard.holder()
        path = "/models/default/InferenceService/iris"
        page = holder.get(path)
        assert serving.url("iris") in holder.get("/models").text
        assert re.search(r'id="chat"[^>]* hidden', page.body)
        assert send_as_curl(page.shown("curl"))["outputs"][0]["data"] == [0]
        assert serving.interrupt() == 0
        assert "iris is Stopped: `slipway run` has ended" in holder.get(path).text
