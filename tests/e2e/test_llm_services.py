"""LLMInferenceServices and groups whose pods really run."""

import urllib.request

import openai
import pytest

from tests.builders import condition_of
from tests.e2e.project import Project, stream
from tests.harness.services import data_connection
from tests.harness.waiting import eventually
from tests.llm_builders import llm_config, llm_service, main, refs, two_stages

pytestmark = pytest.mark.slow


def url_of(project: Project, name: str) -> str:
    service = project.cluster.get(f"service/{name}-kserve-workload-svc", "-n", project.namespace)
    return f"http://{service['spec']['clusterIP']}:8000"


def fetch(url: str) -> str:
    try:
        with urllib.request.urlopen(url, timeout=5) as response:
            return response.read().decode()
    except OSError:
        return ""


def test_it_answers_a_chat_through_its_gateway(project: Project, transformers_image, node_minio, chat_folder):
    node_minio.upload_folder(chat_folder, "tiny-chat")
    connection = data_connection(node_minio)
    config = llm_config("small", template=main(resources={"requests": {"cpu": "100m"}, "limits": {"cpu": 1}}))
    service = llm_service(
        annotations={"serving.kserve.io/storageSecretName": connection["metadata"]["name"]},
        model={"uri": f"s3://{connection['stringData']['AWS_S3_BUCKET']}/tiny-chat", "name": "owner/tiny"},
        baseRefs=refs("small"),
        router={"scheduler": {}},
    )

    files = stream(connection, config, service)
    project.slipway("run", "--cluster", "--runtime=slipway-transformers", "-", input=files)

    prefixed = f"{url_of(project, 'chat')}/{project.namespace}/chat/v1"
    eventually(lambda: fetch(f"{prefixed}/models"), 60)
    client = openai.OpenAI(base_url=prefixed, api_key="unused", timeout=120)
    question = [{"role": "user", "content": "Hello"}]
    answer = client.chat.completions.create(
        model="owner/tiny", messages=question, max_tokens=6, temperature=0
    )
    said = project.slipway("chat", "chat", "Hello", "--max-tokens=6", "--temperature=0").stdout
    assert said.strip() == answer.choices[0].message.content.strip() != ""
    assert "chat-kserve" in project.slipway("logs", "llmisvc/chat").stdout


def test_a_group_needs_both_pods_and_recovers_when_either_is_killed(project: Project, operator_image):
    def pods() -> dict[str, str]:
        found = project.cluster.get("pods", "-n", project.namespace)["items"]
        return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in found}

    def is_ready() -> bool:
        status = project.cluster.get("llmisvc/two-stages", "-n", project.namespace)["status"]
        return condition_of(status, "Ready")["status"] == "True"

    project.slipway("run", "--cluster", "-", input=stream(*two_stages(operator_image)))
    url = url_of(project, "two-stages")
    eventually(lambda: fetch(f"{url}/20") == "41\n", 60)

    def recovers_from(verb: str, *arguments: str, strikes_worker: bool) -> None:
        before = pods()
        (victim,) = (name for name in before if ("-worker-" in name) == strikes_worker)
        project.kubectl(verb, f"pod/{victim}", *arguments, check=False)
        eventually(lambda: not set(before.values()) & set(pods().values()), 120, interval=0.5)
        eventually(is_ready, 180, interval=0.5)
        eventually(lambda: fetch(f"{url}/5") == "11\n", 60)
        eventually(lambda: f"because {victim} " in project.kubectl("get", "events").stdout)

    recovers_from("exec", "--", "sh", "-c", "kill 1", strikes_worker=True)
    recovers_from("delete", "--wait=false", strikes_worker=False)
