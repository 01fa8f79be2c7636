"""InferenceServices whose pods really run."""

import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.e2e.project import Project, stream
from tests.harness import images
from tests.harness.services import FILE_SERVER, container, data_connection, file_runtime, model, service
from tests.harness.waiting import eventually

# The file server is its container's first process, and so ignores SIGTERM.
BRISK = {"terminationGracePeriodSeconds": 1}


def test_gpt2_answers_openais_client_from_a_bucket_and_from_a_claim(
    project: Project, transformers_image, node_minio, provide_volume, gpt2_folder
):
    node_minio.upload_folder(gpt2_folder, "gpt2")
    provide_volume("weights", gpt2_folder.parent)
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "weights"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    sources = {
        "from-bucket": {"storage": {"key": "bucket", "path": "gpt2"}},
        "from-claim": {"storageUri": f"pvc://weights/{gpt2_folder.name}"},
    }
    small = {
        "runtime": "slipway-transformers",
        "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": 1}},
    }
    # Together, so that their waits overlap.
    services = [service(name, predictor=model("huggingface", **small, **sources[name])) for name in sources]
    project.apply(data_connection(node_minio), claim, *services)

    answers = set()
    for name in sources:
        project.readiness(name, "True")
        client = openai.OpenAI(base_url=f"{project.url(f'{name}-predictor')}/v1", api_key="unused")
        question = [{"role": "user", "content": "What is a slipway?"}]
        request = {"model": name, "messages": question, "max_tokens": 8, "temperature": 0}
        plain = client.chat.completions.create(**request).choices[0].message.content
        chunks = client.chat.completions.create(**request, stream=True)
        assert plain.strip()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == plain
        assert project.status(name)["modelStatus"]["states"]["activeModelState"] == "Loaded"
        answers.add(plain)
    assert len(answers) == 1
    everything = project.kubectl("get", "inferenceservices,deployments,pods,events", "-o", "json").stdout
    assert node_minio.secret_key not in everything


def test_wrong_credentials_give_one_line_in_status(project: Project, operator_image, node_minio):
    secret = data_connection(node_minio, AWS_SECRET_ACCESS_KEY="not-the-right-key")
    predictor = model("files", storage={"key": "bucket", "path": "any"})
    files = stream(secret, file_runtime(operator_image), service("locked", predictor=predictor))

    result = project.slipway("run", "--cluster", "-", input=files, check=False)

    assert result.returncode == 1, result.stdout + result.stderr
    (line,) = project.readiness("locked", "False", "ModelLoadFailed")["message"].splitlines()
    assert "cannot fetch" in line
    assert "check the keys of the data connection bucket" in line
    assert "not-the-right-key" not in json.dumps(project.status("locked")) + result.stdout + result.stderr
    assert project.status("locked")["modelStatus"]["lastFailureInfo"]["reason"] == "ModelLoadFailed"


def test_ready_turns_false_with_the_cause_when_the_server_stops(project: Project, operator_image):
    script = (
        f"{FILE_SERVER} & until [ -e /state/broken ]; do sleep 0.1; done; echo the weights are gone; exit 3"
    )
    server = container(script, operator_image) | {
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "state", "mountPath": "/state"}],
    }
    predictor = {"containers": [server], "volumes": [{"name": "state", "emptyDir": {}}], **BRISK}
    result = project.slipway("run", "--cluster", "-", input=stream(service("frail", predictor=predictor)))
    assert f"Ready: frail {project.status('frail')['url']}\n" in result.stdout

    project.kubectl("exec", "deployment/frail-predictor", "--", "touch", "/state/broken", check=False)

    message = project.readiness("frail", "False", "ModelLoadFailed")["message"]
    assert "exit code 3" in message
    assert "the weights are gone" in message
    chat = project.slipway("chat", "frail", "Hello", check=False)
    assert (chat.returncode, "not ready" in chat.stderr) == (1, True), chat.stderr


def test_a_model_in_an_image_reaches_the_server(project: Project, operator_image, node, tmp_path):
    (tmp_path / "models").mkdir(mode=0o755)
    (tmp_path / "models/weights.txt").write_text("from the image")
    images.write_model_archive(tmp_path / "image.tar", "localhost/weights:1", tmp_path / "models")
    node.import_image(tmp_path / "image.tar")

    # A group that the model's image would not have by itself.
    identity = {"runAsUser": 1000, "runAsGroup": 1000}
    predictor = model("files", storageUri="oci://localhost/weights:1", securityContext=identity) | BRISK
    project.apply(file_runtime(operator_image), service("boxed", predictor=predictor))

    project.readiness("boxed", "True")
    assert project.fetch("boxed-predictor", "/weights.txt") == "from the image"


@pytest.mark.slow
def test_a_change_of_port_loses_no_request(project: Project, operator_image):
    def on_port(port):
        script = "cd /tmp; echo $(PORT) > port; sleep 3; exec python -m http.server $(PORT)"
        server = container(script, operator_image, PORT=str(port)) | {
            "ports": [{"containerPort": port}],
            "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1},
        }
        return service("moving", predictor={"containers": [server], "minReplicas": 2, **BRISK})

    def ports_of_pods():
        pods = project.cluster.get("pods", "-n", project.namespace)["items"]
        return [pod["spec"]["containers"][0]["ports"][0]["containerPort"] for pod in pods]

    project.apply(on_port(7000))
    project.readiness("moving", "True")
    url = project.url("moving-predictor")
    done = threading.Event()

    def ask_until_done():
        answers = []
        while not done.wait(0.02):
            with urllib.request.urlopen(f"{url}/port", timeout=10) as response:
                answers.append(int(response.read()))
        return answers

    with ThreadPoolExecutor() as threads:
        asking = threads.submit(ask_until_done)
        try:
            project.apply(on_port(7001))
            eventually(lambda: asking.done() or ports_of_pods() == [7001, 7001], 180, interval=1)
        finally:
            done.set()
    assert set(asking.result()) == {7000, 7001}
