"""The llama-cpp runtime with the real llama-server, from a manifest to each kind of client."""

import json
import os
import shutil
import urllib.request
from pathlib import Path

import openai
import psutil
import pytest
from playwright.sync_api import expect

from slipway.serving.catalog import cluster_runtimes
from tests.builders import model, secret, service
from tests.harness import llama_cpp
from tests.harness.commands import run
from tests.harness.dashboard import Dashboard, follow, next_page

KEY = "open-sesame"
HELLO = [{"role": "user", "content": "Hello"}]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}


def with_programs(programs: Path) -> dict[str, str]:
    return os.environ | {"PATH": f"{os.environ['PATH']}:{programs}"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("llama")


@pytest.fixture(scope="module")
def served(home, start_run, llama_programs, tiny_gguf):
    """A split model in a subfolder, beside other files. Its key ends in a new line, as many do."""
    (home / "claim/Q 4").mkdir(parents=True)
    (home / "claim/mmproj-f16.gguf").touch()
    run(llama_programs / "llama-gguf-split", "--split-max-tensors", "6", tiny_gguf, home / "claim/Q 4/tiny")
    assert len(list((home / "claim/Q 4").iterdir())) == 2
    predictor = model(
        "gguf",
        storageUri="pvc://models",
        args=["--ctx-size=1024"],
        env=[{"name": "VLLM_API_KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}],
        resources={"limits": {"cpu": "1500m", "memory": "1Gi", "nvidia.com/gpu": 1}},
    )
    documents = [service(predictor), secret("key") | {"stringData": {"key": f"{KEY}\n"}}]
    (home / "job.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    return start_run(home, "job.yaml", "--volume", "models=claim", env=with_programs(llama_programs))


@pytest.fixture
def client(served):
    with openai.OpenAI(base_url=f"{served.url('model')}/v1", api_key=KEY, max_retries=0) as client:
        yield client


def chat(client, **options):
    return client.chat.completions.create(model="model", messages=HELLO, temperature=0, **options)


def test_openais_client_is_answered_as_soon_as_the_service_is_ready(client):
    whole = chat(client, max_tokens=5)
    chunks = chat(client, max_tokens=5, stream=True)
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == whole.choices[0].message.content
    assert whole.usage.completion_tokens == 5
    assert [each.id for each in client.models.list()] == ["model"]


def test_json_output_follows_its_schema(client):
    wanted = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    answer = chat(client, response_format=wanted, max_tokens=200).choices[0].message.content
    assert json.loads(answer) in ({"city": "Oslo"}, {"city": "Lima"})


def test_a_tool_is_called(client):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
    # The network is random, so it is pushed to open a call, and then to end. The grammar does the rest.
    push = {llama_cpp.CALL_TOKEN: 60, llama_cpp.END_TOKEN: 100}
    choice = chat(client, tools=tools, tool_choice="required", logit_bias=push, max_tokens=200).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) in ({"city": "Oslo"}, {"city": "Lima"})


def test_the_key_is_needed_in_either_header_and_no_part_of_it_is_logged(served, client):
    with pytest.raises(openai.AuthenticationError):
        chat(client.with_options(api_key="wrong"), max_tokens=1)
    # The API server's proxy passes only this header on.
    request = urllib.request.Request(f"{served.url('model')}/metrics", headers={"X-Api-Key": KEY})
    with urllib.request.urlopen(request, timeout=60) as response:
        assert b"llamacpp:tokens_predicted_total" in response.read()
    assert KEY[-4:] not in served.output


def test_it_listens_on_loopback_within_its_limits_and_says_that_it_has_no_gpu(served):
    served.url("model")
    children = psutil.Process(served.process.pid).children(recursive=True)
    (server,) = (each for each in children if each.name() == "llama-server")
    assert {each.laddr.ip for each in server.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert "n_threads = 1 " in served.output
    assert server.environ()["LLAMA_ARG_CACHE_RAM"] == "128"
    assert "finds none, so the model runs on the CPU" in served.output


def test_our_chats_ask_for_the_key_and_then_work(served, client, home, page):
    def ask(key):
        command = ["slipway", "chat", "model", "Hello", "--temperature=0", "--max-tokens=3"]
        return run(*command, cwd=home, check=False, env=os.environ | {"SLIPWAY_API_KEY": key})

    answer = chat(client, max_tokens=3).choices[0].message.content.strip()
    assert "put it in the variable SLIPWAY_API_KEY" in ask("").stderr
    assert ask(KEY).stdout.strip() == answer

    with Dashboard("--local", cwd=home) as dashboard:
        page.goto(dashboard.link)
        follow(page, "Models")
        with next_page(page):
            page.get_by_role("link", name="model", exact=True).click()
        page.get_by_label("Tokens").fill("3")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Message").fill("Hello")
        page.keyboard.press("Enter")
        expect(page.locator(".messages .notice")).to_have_text("The model asks for an API key.")
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".assistant")).to_have_text(answer)


# The files in the model's folder, the container's variables, and the end of its log.
REFUSALS = {
    "several": (
        ["a.gguf", "b-00001-of-00002.gguf"],
        {},
        "2 models (a.gguf, b-00001-of-00002.gguf): name one",
    ),
    "none": (["model.safetensors"], {}, "has no .gguf file"),
    "a later part alone": (["a-00002-of-00002.gguf"], {}, "lacks the first part"),
    "no GPU on a cluster": (["a.gguf"], {"SLIPWAY_GPU": "required"}, "asks for a GPU, but"),
    "a blank key": (["a.gguf"], {"LLAMA_API_KEY": " \n"}, "the API key is blank"),
    "an unexpanded key": (["a.gguf"], {"VLLM_API_KEY": "$(KEY)"}, "a variable that is not defined"),
    "a key that would be cut": (["a.gguf"], {"VLLM_API_KEY": "a,b"}, "has a comma"),
    "no llama-server": (["a.gguf"], {"PATH": "/bin"}, "llama-server is not on PATH: install llama.cpp"),
}


@pytest.mark.parametrize(("files", "variables", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_what_cannot_be_served_is_explained(tmp_path, llama_programs, files, variables, cause):
    for name in files:
        (tmp_path / name).touch()
    (runtime,) = (each for each in cluster_runtimes({}) if each["metadata"]["name"] == "llama-cpp")
    command = [*runtime["spec"]["containers"][0]["command"], f"--model={tmp_path}"]
    env = with_programs(llama_programs) | {"CUDA_VISIBLE_DEVICES": ""} | variables
    result = run(*command, env=env, check=False)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]


def check_that_only_local_pages_are_answered(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        whole = chat(client, max_tokens=5, extra_headers={"Origin": "http://localhost:3000"})
        chunks = chat(client, max_tokens=5, stream=True)
        streamed = "".join(each.choices[0].delta.content or "" for each in chunks)
        assert streamed == whole.choices[0].message.content
        for origin in ("https://site.example", "http://localhost.site.example", "null"):
            with pytest.raises(openai.PermissionDeniedError):
                chat(client, max_tokens=1, extra_headers={"Origin": origin})


def test_one_file_among_several_is_served_and_a_broken_one_ends_the_run(
    folder, serve, llama_programs, tiny_gguf
):
    (folder.path / "claim").mkdir()
    shutil.copy(tiny_gguf, folder.path / "claim/good.gguf")
    (folder.path / "claim/cut.gguf").write_bytes(tiny_gguf.read_bytes()[:3_000_000])
    options = {"flags": ["--volume", "models=claim"], "env": with_programs(llama_programs)}
    good = serve(service(model("gguf", storageUri="pvc://models/good.gguf")), **options)
    assert json.loads(good.fetch("model", "/v1/completions", b'{"prompt": "a", "max_tokens": 2}'))["choices"]
    check_that_only_local_pages_are_answered(good.url("model"))
    good.interrupt()
    cut = serve(service(model("gguf", storageUri="pvc://models/cut.gguf")), **options)
    assert cut.process.wait(60) == 1
    assert "model is corrupted or incomplete" in cut.output
    assert "Ready:" not in cut.output


@pytest.mark.usefixtures("smollm_folder")
def test_a_quantized_model_answers_a_question(folder, serve, llama_programs):
    flags = ["--volume", f"models={llama_cpp.smollm('Q8_0').parent}"]
    predictor = model("gguf", storageUri="pvc://models", resources={"limits": {"cpu": 1}})
    serve(service(predictor), flags=flags, env=with_programs(llama_programs)).url("model")
    question = "What is the capital of France?"
    assert "Paris" in folder.slipway("chat", "model", question, "--temperature=0", "--max-tokens=12").stdout
