"""A local job's life through the command line: from --detach to prune."""

import json
import os
import signal
import socket
import subprocess
import urllib.request

import pytest

from slipway.api.annotations import LOCAL_PORT
from tests.builders import job, role, secret
from tests.harness import services
from tests.harness.commands import run
from tests.harness.daemons import free_port
from tests.harness.waiting import eventually

ON_A_CLAIM = {
    "pod": {"volumes": [{"name": "out", "persistentVolumeClaim": {"claimName": "results"}}]},
    "volumeMounts": [{"name": "out", "mountPath": "/out"}],
}
UNTIL_TOLD = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def here(folder, monkeypatch, tmp_path):
    """The folder of a user who has no kubeconfig at all. No detached run outlives the test."""
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    yield folder
    (folder.path / "go").touch()


def trainer(script, **fields):
    return job(Master=role(policy="Never", script=script, **ON_A_CLAIM, **fields))


def runs(folder):
    return json.loads(folder.slipway("list", "-o", "json").stdout)


def test_a_detached_run_outlives_its_terminal_and_is_entered_copied_stopped_and_resumed(here):
    script = f"echo step >> '/out/a log é'; {UNTIL_TOLD}"
    here.save(trainer(script, env=[{"name": "LR", "value": "0.1"}]))
    # As a terminal does when it is closed: a hang-up to the whole group, whose pipes then have no reader.
    shell = run(
        "sh", "-c", "slipway run job.yaml -d; kill -HUP 0", cwd=here.path, check=False, process_group=0
    )
    assert shell.returncode == -signal.SIGHUP
    run_id = shell.stdout.split()[-1]
    assert here.slipway("wait", run_id, "--timeout", "0.2").returncode == 124

    program = 'cat; printf "%s|" "$LR" "$@"; exit 7'
    inside = here.slipway("exec", "job", "--", "sh", "-c", program, "sh", "$(LR) 'x'", "--", input="in|")
    assert (inside.returncode, inside.stdout) == (7, "in|0.1|$(LR) 'x'|--|")
    assert "there are master-0" in here.slipway("exec", "job", "-r", "worker-3", "--", "true").stderr
    assert "in use by job" in here.slipway("prune", "--claim", "results").stderr

    assert here.slipway("stop", "job").returncode == 0
    stopped = here.slipway("wait", "job")
    assert (stopped.returncode, stopped.stdout) == (1, "PyTorchJob job was stopped\n")
    (here.path / "go").touch()
    assert here.slipway("resume", "job").returncode == 0
    assert here.slipway("wait", "job").returncode == 0
    assert here.slipway("cp", "job:/out", "home").returncode == 0
    assert (here.path / "home/out/a log é").read_text() == "step\nstep\n"
    assert [(each["id"] == run_id, each["state"]) for each in runs(here)] == [
        (True, "Interrupted"),
        (False, "Succeeded"),
    ]


def test_replace_checks_first_and_the_old_run_has_ended_before_the_new_one_writes(here):
    saves = f"trap 'sleep 0.3; echo saved >> /out/log; exit' TERM; echo old >> /out/log; {UNTIL_TOLD}"
    log = here.path / ".slipway/claims/default/results/log"
    old = here.start(trainer(saves))
    eventually(log.exists)

    refused = here.run(job(Master=role(command=["no-such-program"])), flags=["--replace", "--detach"])
    assert (refused.returncode, "job.yaml:1: error" in refused.stderr) == (2, True)
    assert old.poll() is None

    assert here.run(trainer("echo new >> /out/log"), flags=["--replace"]).returncode == 0
    assert log.read_text().split() == ["old", "saved", "new"]
    assert old.wait() == 1


def test_no_secret_is_written_down_and_a_dead_runs_process_is_not_looked_for(here):
    variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    process = here.start(trainer(f"echo up; {UNTIL_TOLD}", env=[variable]), secret("hub", "token"))
    process.stdout.readline()
    assert here.slipway("exec", "job", "--", "printenv", "TOKEN").stdout == "hunter2\n"
    assert subprocess.run(["grep", "-r", "hunter2", ".slipway"], cwd=here.path, check=False).returncode == 1
    process.kill()
    process.wait()
    assert here.slipway("stop", "job").returncode == 0
    assert "no Secret is kept on disk" in here.slipway("resume", "job").stderr


def test_nothing_that_deletes_touches_a_claim_or_a_volume_unless_it_is_named(here, tmp_path):
    mine = tmp_path / "mine"
    here.run(trainer("echo a > /out/a"))
    here.run(trainer("echo b > /out/b"), flags=["--volume", f"results={mine}"])
    store = here.path / ".slipway"
    older, newer = sorted((store / "runs").iterdir())
    (older / "link").symlink_to(mine)
    (store / "runs/not-a-run").mkdir()

    assert "would delete run" in here.slipway("prune", "--all", "--dry-run").stderr
    assert "deleting run" in here.slipway("prune").stderr
    assert sorted(os.listdir(store / "runs")) == [newer.name, "not-a-run"]
    assert here.slipway("delete", "job", "--claim", "../default").returncode == 2
    assert (store / "claims/default/results/a").exists()
    assert "deleting the claim results" in here.slipway("delete", "job", "--claim", "results").stderr
    assert (os.listdir(store / "claims/default"), os.listdir(store / "runs")) == ([], ["not-a-run"])
    assert os.listdir(mine) == ["b"]


def test_a_name_means_its_live_run_though_a_newer_one_has_ended(here):
    here.start(job(Master=role(script=f"touch up; {UNTIL_TOLD}")))
    eventually((here.path / "up").exists)
    assert here.run(job(Master=role(policy="Never", script="exit 3"))).returncode == 1
    assert " is Running" in here.slipway("why", "job").stdout


@pytest.mark.slow
def test_a_service_is_replaced_on_its_own_port_but_not_for_one_that_is_taken(here):
    def start(port, *flags):
        server = services.container("exec python -m http.server $(PORT) --bind=127.0.0.1")
        annotations = {LOCAL_PORT.key: str(port)}
        manifest = services.service("files", annotations=annotations, predictor={"containers": [server]})
        return here.run(manifest, flags=["--detach", *flags])

    port = free_port()
    try:
        start(port)
        assert start(port, "--replace").returncode == 0
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert "cannot listen on port" in start(other.getsockname()[1], "--replace").stderr
        assert here.slipway("wait", "files").stdout == f"Ready: files http://127.0.0.1:{port}\n"
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/job.yaml") as response:
            assert response.status == 200
    finally:
        here.slipway("stop", *(each["id"] for each in runs(here)))
    assert [each["state"] for each in runs(here)][-1] == "Stopped"


def test_a_command_finds_its_mounted_folder_and_does_not_run_twice_at_once(here):
    flags = ["run", "--detach", "--name=job", "--mount=results:out/deep"]
    command = ["--", "sh", "-c", f"echo step >> out/deep/log; {UNTIL_TOLD}"]
    here.slipway(*flags, *command)
    eventually((here.path / "out/deep/log").exists)
    second = here.slipway(*flags, *command)
    assert (second.returncode, "is still going; add --replace" in second.stderr) == (2, True)
    assert len(runs(here)) == 1
