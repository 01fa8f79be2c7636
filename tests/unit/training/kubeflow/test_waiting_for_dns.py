"""The script of a PyTorch worker's init container, in a real shell whose `getent` and `sleep` we supply."""

import os
import subprocess

import pytest

from tests.builders import job, role
from tests.unit.world import started

GETENT = 'echo >> asked; [ "$(wc -l < asked)" -gt "$FAILURES" ]'
SLEEP = 'echo "$1" >> slept'
WHOLE_SLEEP = f'case "$1" in *.*) exit 1 ;; esac; {SLEEP}'

CASES = {
    "a name that resolves costs no pause": (1, SLEEP, 0, 0, []),
    "a master that is a moment late costs a moment": (1, SLEEP, 2, 0, ["0.25"] * 2),
    "the slow tries all follow the quick ones": (1, SLEEP, 99, 1, ["0.25"] * 20 + ["2"] * 2),
    "a large job spares the DNS": (32, SLEEP, 2, 0, ["2"] * 2),
    "a sleep without fractions will do": (1, WHOLE_SLEEP, 2, 0, ["2"]),
}


@pytest.mark.parametrize(("workers", "sleep", "failures", "code", "pauses"), CASES.values(), ids=CASES)
def test_how_a_worker_waits_for_its_master(tmp_path, workers, sleep, failures, code, pauses):
    world = started(
        job(Master=role(), Worker=role(workers)), pytorch_init_image="waiter:1", pytorch_init_tries=3
    )
    (wait,) = world.pods["job-worker-0"]["spec"]["initContainers"]
    for name, script in {"getent": GETENT, "nslookup": "false", "sleep": sleep}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "slept").touch()
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "FAILURES": str(failures)}
    ended = subprocess.run(wait["command"], cwd=tmp_path, env=env, capture_output=True, timeout=120)
    assert (ended.returncode, (tmp_path / "slept").read_text().split()) == (code, pauses)
