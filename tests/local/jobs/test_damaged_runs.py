"""One broken run in `.slipway/` hides no other."""

import json
import os
import shutil

import pytest

from slipway.cli.main import main
from tests.builders import job, role
from tests.harness import CHECKOUT
from tests.harness.dashboard import Dashboard
from tests.odd_objects import DEEP, with_deep_values

STORED = CHECKOUT / "tests/local/jobs/format-1/.slipway"


def edited(**fields):
    def damage(run):
        file = run / "workload.json"
        workload = json.loads(file.read_text())
        workload["metadata"] |= fields.get("metadata", {})
        workload |= {key: value for key, value in fields.items() if key != "metadata"}
        file.write_text(with_deep_values(json.dumps(workload)))

    return damage


def replaced(name, make):
    def damage(run):
        (run / name).unlink()
        make(run / name)

    return damage


DAMAGE = {
    "no-log": replaced("output.log", lambda path: None),
    "log-is-a-folder": replaced("output.log", os.mkdir),
    "log-is-a-pipe": replaced("output.log", os.mkfifo),
    "log-is-noise": replaced("output.log", lambda path: path.write_bytes(b"\xff\0\n\xfe")),
    "status-mistyped": edited(status={"conditions": "none"}),
    "status-is-a-list": edited(status=[]),
    "status-too-deep": edited(status={"conditions": DEEP}),
    "spec-mistyped": edited(spec={"pytorchReplicaSpecs": [1], "tfReplicaSpecs": [1]}, status={"slipway": 1}),
    "service-mistyped": edited(kind="InferenceService", status={"url": 1}),
    "time-without-zone": edited(metadata={"creationTimestamp": "2030-01-01T00:00:00"}),
    "record-cut-short": replaced("workload.json", lambda path: path.write_text('{"kind": "PyTor')),
    "record-is-a-list": replaced("workload.json", lambda path: path.write_text("[]")),
    "record-is-noise": replaced("workload.json", lambda path: path.write_bytes(b'{"kind": "\xff"}')),
    "record-is-brackets": replaced("workload.json", lambda path: path.write_text("[" * 5_000)),
    "record-is-a-pipe": replaced("workload.json", os.mkfifo),
}


@pytest.fixture
def damaged(folder, monkeypatch):
    """Beside the sound run named `stored`, one for each kind of damage."""
    store = shutil.copytree(STORED, folder.path / ".slipway")
    (sound,) = (store / "runs").iterdir()
    for name, damage in DAMAGE.items():
        run = shutil.copytree(sound, sound.with_name(f"{sound.name.partition('-')[0]}-{name}-0000"))
        edited(metadata={"name": name, "uid": name})(run)
        damage(run)
    (store / "format").write_bytes(b"\xff")
    monkeypatch.chdir(folder.path)
    return folder


def test_every_command_shows_the_sound_run_and_says_what_is_wrong_with_the_rest(damaged, capsys):
    assert main(["list", "--local"]) == 0
    out, err = capsys.readouterr()
    assert [name for name in ("stored", *DAMAGE) if name not in out + err] == []
    assert [line.split()[2] for line in out.splitlines() if line.startswith("status-")] == ["Unreadable"] * 3
    assert [main([command, "--local", "stored"]) for command in ("why", "logs")] == [0, 0]
    for name in DAMAGE:
        assert {main([command, "--local", name]) for command in ("why", "logs")} <= {0, 2}
    assert "cannot read the log of no-log" in capsys.readouterr().err
    assert main(["chat", "--local", "model", "hello"]) == 2
    assert "no service named 'model'" in capsys.readouterr().err


def test_the_dashboard_shows_the_sound_run_and_a_page_for_each_that_it_lists(damaged):
    kind = json.loads(next(STORED.glob("runs/*/workload.json")).read_text())["kind"]
    with Dashboard("--local", cwd=damaged.path) as dashboard:
        holder = dashboard.holder()
        listing = holder.get("/").text
        assert f"stored {kind}" in listing
        assert f"status-mistyped {kind} Unreadable" in listing
        for name in (name for name in DAMAGE if name in listing):
            assert f"{kind} {name} is" in holder.get(f"/jobs/default/{kind}/{name}").text


def test_a_job_that_comes_after_a_damaged_run_is_refused_without_a_traceback(damaged):
    kind = json.loads(next(STORED.glob("runs/*/workload.json")).read_text())["kind"]
    result = damaged.run(
        job(Master=role(script="true"), annotations={"slipway.dev/after": f"{kind}/status-mistyped"})
    )
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)


def test_an_older_success_does_not_stand_in_for_a_damaged_run(folder):
    first = job(Master=role(script="true"))
    assert [folder.run(first).returncode for _ in range(2)] == [0, 0]
    second = job(Master=role(script="true"), annotations={"slipway.dev/after": "PyTorchJob/job"})
    second["metadata"]["name"] = "second"
    assert folder.run(second).returncode == 0

    max(folder.path.glob(".slipway/runs/*-job-*/workload.json")).write_text("{")
    result = folder.run(second)
    assert (result.returncode, result.stderr.count("is unknown")) == (2, 1)
