"""How services start, fail and stop, with servers that cost nothing."""

import json
import os
import re
import signal
from urllib.parse import urlsplit

import pytest

from tests.harness.object_stores import accepts_connections
from tests.harness.services import FILE_SERVER, container, model, service
from tests.harness.waiting import eventually

SHOUTING_TRANSFORMER = """
import argparse, http.server, urllib.request

parser = argparse.ArgumentParser()
for flag in ("--model_name", "--predictor_host", "--http_port"):
    parser.add_argument(flag)
flags = parser.parse_args()

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = urllib.request.urlopen(f"http://{flags.predictor_host}{self.path}").read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{flags.model_name}: ".encode() + body.upper())

http.server.HTTPServer(("127.0.0.1", int(flags.http_port)), Handler).serve_forever()
"""


def saying(name: str, text: str, **components: object) -> dict:
    """A service whose page /said has that text, after the shell has expanded it."""
    server = container(f"echo {text} > /mnt/models/said; exec {FILE_SERVER}", STORAGE_URI=f"pvc://{name}")
    return service(name, predictor={"containers": [server]}, **components)


def listed(folder) -> dict[str, tuple[str, str]]:
    runs = json.loads(folder.slipway("list", "--local", "-o", "json").stdout)
    return {each["name"]: (each["state"], each["url"]) for each in runs}


def test_two_services_share_a_port_number_until_ctrl_c(serve, folder):
    serving = serve(saying("left", "port"), saying("right", "starboard"))

    assert [serving.fetch(name, "/said") for name in ("left", "right")] == ["port\n", "starboard\n"]
    urls = {name: serving.url(name) for name in ("left", "right")}
    assert listed(folder) == {name: ("Ready", url) for name, url in urls.items()}
    assert urls["left"] in folder.slipway("list", "--local").stdout

    assert serving.interrupt() == 0
    assert not any(accepts_connections("127.0.0.1", urlsplit(url).port) for url in urls.values())
    assert listed(folder) == dict.fromkeys(urls, ("Stopped", ""))
    logs = folder.slipway("logs", "--local", "left").stdout
    assert re.search(r"^\[left-predictor\] .*GET /said", logs, re.M)
    assert "right-predictor" not in logs


def test_a_transformer_stands_in_front_of_its_predictor(serve):
    front = {"image": "image:1", "command": ["python", "-c", SHOUTING_TRANSFORMER]}

    serving = serve(saying("loud", "ahoy", transformer={"containers": [front]}))

    assert serving.fetch("loud", "/said") == "loud: AHOY\n"


def test_a_server_that_dies_after_serving_is_restarted(serve):
    serving = serve(saying("phoenix", "$$$$"))
    first = int(serving.fetch("phoenix", "/said"))

    os.kill(first, signal.SIGKILL)

    serving.wait_for(r"InferenceService phoenix: .*(137|SIGKILL)[\s\S]*^Ready: phoenix ")
    assert int(serving.fetch("phoenix", "/said")) != first
    assert serving.interrupt() == 0


def test_a_server_that_never_loads_ends_the_run(folder):
    result = folder.run(service("broken", predictor={"containers": [container("echo bad weights; exit 3")]}))

    assert result.returncode == 1
    assert re.search(r"broken Failed.*exit code 3.*last lines:\n  bad weights", result.stdout, re.S)


@pytest.mark.parametrize(
    ("predictor", "words"),
    [
        (model("huggingface", runtime="slipway-transformer"), "slipway-transformers"),
        (model("abacus"), "abacus"),
        (model("onnx", runtime="kserve-tritonserver"), "--runtime"),
    ],
    ids=["misspelt", "none for the format", "not installed"],
)
def test_a_missing_runtime_is_one_line_and_nothing_starts(folder, predictor, words):
    predictor["model"]["storageUri"] = "pvc://models"

    result = folder.run(service("lost", predictor=predictor))

    assert result.returncode == 2
    (line,) = (result.stdout + result.stderr).splitlines()
    assert re.match(r"job\.yaml:1\b.*spec\.predictor", line)
    assert words in line
    assert not (folder.path / ".slipway").exists()


def test_chat_says_why_it_cannot_talk(serve, folder):
    slow = container(f"echo loading; sleep 600; {FILE_SERVER}")
    serving = serve(saying("files", "nothing"), service("slow", predictor={"containers": [slow]}))
    serving.url("files")
    eventually(lambda: "loading" in serving.output)

    for name, code, words in [
        ("slow", 1, "not ready"),
        ("files", 2, "does not have OpenAI's routes"),
        ("absent", 2, "not running from this folder"),
    ]:
        result = folder.slipway("chat", name, "Hello")
        (line,) = result.stderr.splitlines()
        assert (result.returncode, words in line, result.stdout) == (code, True, ""), line
    assert serving.interrupt() == 130


def test_a_stopped_service_reads_the_same_in_the_result_as_in_the_list(serve, folder):
    serving = serve(saying("left", "port"), flags=["--output=json"])
    serving.url("left")
    assert serving.interrupt() == 0
    (result,) = json.loads(serving.wait_for(r"^\[$(?s:.*)")[0])
    assert (result["state"], result["url"]) == ("Stopped", "")
    assert listed(folder)["left"] == ("Stopped", "")
