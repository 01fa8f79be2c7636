"""The gateway under `slipway run`: tokens, canaries, replicas and sleep."""

import json
import os
import re
import signal
import stat
import threading
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import slipway
from slipway.local.entrances import entrances_of
from tests.harness.daemons import free_port
from tests.harness.services import service
from tests.harness.waiting import eventually
from tests.request_table import CHAT, check_requests

AUTH = {"security.opendatahub.io/enable-auth": "true"}
SHORT_WINDOW = {"autoscaling.knative.dev/window": "6s"}


def predictor(name, **fields):
    server = {
        "name": "kserve-container",
        "image": "image:1",
        "command": ["python", "-S", str(Path(__file__).with_name("stand_in.py")), name, "--port=8080"],
        "readinessProbe": {"httpGet": {"path": "/healthy", "port": 8080}, "timeoutSeconds": 10},
    }
    return {"containers": [server], **fields}


def ask(url, token="", **question):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(url + CHAT, json.dumps(question).encode(), headers)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def ask_many(count, url, token="", **question):
    with ThreadPoolExecutor(10) as threads:
        return list(threads.map(lambda _: ask(url, token, **question), range(count)))


def running(folder):
    """The ways into the run's containers, by pod."""
    (run,) = (folder.path / ".slipway/runs").iterdir()
    return {entrance.pod: entrance for entrance in entrances_of(run)}


def test_a_protected_model_with_a_canary_and_two_limited_replicas(serve, folder, monkeypatch):
    port = free_port()
    # The canary takes one of these.
    stable = predictor("stable", minReplicas=3, maxReplicas=3, containerConcurrency=1)
    canary = {"predictor": predictor("trial") | {"name": "trial"}, "trafficPercent": 10}
    annotations = AUTH | {"slipway.dev/local-port": str(port)}
    run = serve(service("chat", annotations=annotations, predictor=stable, canary=[canary]))
    url = run.url("chat")
    assert url == f"http://127.0.0.1:{port}"
    token_file = folder.path / ".slipway/token"
    assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
    token = token_file.read_text().strip()
    check_requests(url, token)

    eventually(lambda: len({each["port"] for each in ask_many(20, url, token, seconds=0.01)}) >= 3, 30)
    answers = ask_many(100, url, token, seconds=0.01)
    assert Counter(each["name"] for each in answers) == {"stable": 90, "trial": 10}
    assert {each["in_flight"] for each in answers if each["name"] == "stable"} == {1}
    assert token not in json.dumps(answers)

    assert folder.slipway("chat", "chat", "Hello").stdout.startswith("This is ")
    monkeypatch.chdir(folder.path)
    handle = slipway.get("chat", local=True)
    assert handle.token() == token
    why = handle.why()
    assert "10% to the canary trial" in why
    assert "Callers need a token. The gateway checks it." in why

    # The address outlasts the gateway's process.
    os.kill(running(folder)["chat-gateway"].process_ids()[0], signal.SIGKILL)
    run.wait_for("chat-gateway.*137")
    eventually(lambda: run.output.count("Ready: chat") == 2, 60)
    assert ask(url, token)["name"] in ("stable", "trial")

    assert run.interrupt() == 0
    assert "$(cat .slipway/token)" in run.output
    assert token not in run.output


@pytest.mark.slow
def test_running_a_file_again_tries_promotes_and_rolls_back_a_canary_with_no_failed_request(serve, folder):
    run = serve(service("chat", predictor=predictor("old", canaryTrafficPercent=100)))
    url = run.url("chat")

    def edit(name, **fields):
        return folder.run(service("chat", predictor=predictor(name, **fields)))

    def shares():
        return Counter(each["name"] for each in ask_many(100, url))

    def keep_asking():
        while not is_over.wait(0.05):
            ask(url, seconds=0.1)

    is_over = threading.Event()
    with ThreadPoolExecutor(1) as threads:
        caller = threads.submit(keep_asking)
        try:
            assert f"Ready: chat {url}" in edit("new", canaryTrafficPercent=0).stdout
            assert shares() == {"old": 100}
            keepers = {pod: entrance.keeper for pod, entrance in running(folder).items()}
            edit("new", canaryTrafficPercent=10)
            # The other caller takes some of the turns.
            assert 5 <= shares()["new"] <= 15
            assert "10% to the canary chat-predictor-00002" in folder.slipway("list", "--local").stdout
            edit("new", canaryTrafficPercent=100)
            assert shares() == {"new": 100}
            assert running(folder)["chat-predictor-alt"].keeper == keepers["chat-predictor-alt"]
            edit("new", canaryTrafficPercent=0)
            eventually(lambda: shares() == {"old": 100}, 60)
            assert f"Ready: chat {url}" in edit("last").stdout
            eventually(lambda: shares() == {"last": 100}, 60)
        finally:
            is_over.set()
    caller.result()

    (folder.path / "broken").touch()
    failed = edit("damaged", canaryTrafficPercent=50)
    assert (failed.returncode, "the weights are damaged" in failed.stdout) == (1, True)
    assert f"an earlier revision goes on answering at {url}" in failed.stderr
    assert shares() == {"last": 100}
    moved = folder.run(
        service("chat", annotations={"slipway.dev/local-port": "1"}, predictor=predictor("last"))
    )
    assert (moved.returncode, "cannot move to another port" in moved.stderr) == (2, True)

    run.interrupt()
    (listed,) = json.loads(folder.slipway("list", "--local", "-o", "json").stdout)
    assert (listed["state"], listed["replicas"], listed["url"]) == ("Stopped", "0", "")


@pytest.mark.slow
def test_a_named_canary_fails_aloud_and_is_promoted_at_the_same_address(serve, folder):
    annotations = {"slipway.dev/local-port": str(free_port())}

    def with_canary(name):
        canary = {"predictor": predictor(name) | {"name": "trial"}, "trafficPercent": 10}
        return service("chat", annotations=annotations, predictor=predictor("stable"), canary=[canary])

    run = serve(with_canary("first"))
    url = run.url("chat")
    (folder.path / "broken").touch()
    failed = folder.run(with_canary("damaged"))
    assert (failed.returncode, "the weights are damaged" in failed.stdout) == (1, True)
    (folder.path / "broken").unlink()
    mended = folder.run(with_canary("second"))
    assert f"Ready: chat {url}" in mended.stdout
    # Its pod has another port than the one that was planned.
    assert "probe on port" not in mended.stderr

    promoted = predictor("second") | {"name": "trial"}
    assert folder.run(service("chat", annotations=annotations, predictor=promoted)).returncode == 0
    assert ask(url)["name"] == "second"
    (listed,) = json.loads(folder.slipway("list", "--local", "-o", "json").stdout)
    assert listed["message"] == "ready"
    # Otherwise the gateway would stop after a while, and take the address with it.
    assert listed["status"]["slipway"]["gateway"]["fronted"] == ["chat-trial-predictor"]


def test_an_interrupt_refuses_the_held_requests_and_does_not_wait_for_them(serve, folder):
    run = serve(service("chat", predictor=predictor("model", containerConcurrency=1)))
    url = run.url("chat")
    (port_file,) = folder.path.glob(".slipway/runs/*/gateway-port")

    def held():
        with urllib.request.urlopen(f"http://127.0.0.1:{port_file.read_text().strip()}/metrics") as answer:
            return sum(map(float, re.findall(r"requests_held\{.*\} (.+)", answer.read().decode())))

    def status_of(seconds):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            ask(url, seconds=seconds)
        with refusal.value as answer:
            return answer.status, "its run is stopping" in answer.read().decode()

    with ThreadPoolExecutor(3) as threads:
        statuses = threads.map(status_of, [50] * 3)
        eventually(lambda: held() == 2, 30)
        assert run.interrupt() == 0
    # The stand-in dies with the request that it has.
    assert sorted(statuses) == [(502, False), (503, True), (503, True)]


@pytest.mark.slow
def test_a_model_grows_shrinks_sleeps_and_wakes_with_no_failed_request(serve, folder):
    scaled = predictor("model", minReplicas=0, maxReplicas=3, scaleMetric="concurrency", scaleTarget=2)
    run = serve(service("chat", annotations=SHORT_WINDOW, predictor=scaled))
    url = run.url("chat")

    def replicas():
        return len(running(folder)) - 1

    def keep_asking(until):
        ports = set()
        while not until.is_set():
            ports.add(ask(url, seconds=0.3)["port"])
        return ports

    crowd_leaves = threading.Event()
    last_leaves = threading.Event()
    with ThreadPoolExecutor(8) as threads:
        try:
            callers = [threads.submit(keep_asking, until) for until in [last_leaves, *[crowd_leaves] * 7]]
            eventually(lambda: len({each["port"] for each in ask_many(6, url, seconds=0.1)}) == 3, 60)
            crowd_leaves.set()
            eventually(lambda: replicas() == 1, 60)
        finally:
            crowd_leaves.set()
            last_leaves.set()
    assert all(caller.result() for caller in callers)

    # A pod that drains is taken back, and nothing about the pod itself changes.
    eventually(lambda: run.output.rfind("chat: asleep") > run.output.rfind("chat: ready"), 60)
    notes_of_readiness = run.output.count("chat: ready")
    ask(url)
    eventually(lambda: run.output.count("chat: ready") > notes_of_readiness, 30)

    eventually(lambda: replicas() == 0, 60)
    assert "The gateway holds the next request" in folder.slipway("why", "chat", "--local").stdout
    assert "asleep" in folder.slipway("list", "--local").stdout
    assert replicas() == 0

    (folder.path / "broken").touch()
    with pytest.raises(urllib.error.HTTPError) as refusal:
        ask(url)
    with refusal.value as answer:
        assert answer.status == 503
        assert "cannot start" in answer.read().decode()
    assert "the weights are damaged" in folder.slipway("why", "chat", "--local").stdout

    (folder.path / "broken").unlink()
    eventually(lambda: "is Ready: asleep" in folder.slipway("why", "chat", "--local").stdout, 90, interval=2)
    chat = folder.slipway("chat", "chat", "Hello")
    assert (chat.stdout, "waiting for chat to wake" in chat.stderr) == ("This is model.\n", True)
