import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.builders import job, role, secret
from tests.harness.waiting import eventually

# A child, one in a session of its own, and a daemon whose parent has gone: all deaf to SIGTERM.
FAMILY = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0 and os.fork() == 0:
    os.setsid()
    if os.fork() == 0 and os.fork():
        os._exit(0)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(600)
"""


def family(grace):
    return role(command=["python", "-c", FAMILY], pod={"terminationGracePeriodSeconds": grace})


def pids_from(process, count):
    return [int(process.stdout.readline().split()[1]) for _ in range(count)]


def alive(pids):
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_process_behind(folder, number):
    process = folder.start(job(Master=family(1), Worker=family(1)), start_new_session=True)
    pids = pids_from(process, 8)
    # To the whole group, as a terminal sends it.
    os.killpg(process.pid, number)
    assert (process.wait(60), alive(pids)) == (128 + number, [])
    assert "was interrupted" in process.stdout.read()


def test_not_even_sigkill_leaves_a_process_behind(folder):
    process = folder.start(job(Master=family(600)), start_new_session=True)
    pids = pids_from(process, 4)
    assert len(alive(pids)) == 4
    assert json.loads(folder.slipway("list", "--local", "-o", "json").stdout)[0]["state"] == "Running"
    os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not alive(pids))
    assert json.loads(folder.slipway("list", "--local", "-o", "json").stdout)[0]["state"] == "Interrupted"


def test_a_second_ctrl_c_does_not_wait(folder):
    process = folder.start(job(Master=family(600)), stderr=subprocess.PIPE)
    pids = pids_from(process, 4)
    process.send_signal(signal.SIGINT)
    next(line for line in process.stderr if "again" in line)
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), alive(pids)) == (130, [])


def test_a_program_under_a_shell_gets_to_save_its_checkpoint(folder):
    program = "trap 'sleep 0.5; touch saved; exit' TERM; echo ready; while :; do sleep 0.1; done"
    process = folder.start(job(Master=role(command=["sh", "-c", 'sh -c "$0"; true', program])))
    process.stdout.readline()
    process.terminate()
    process.wait(60)
    assert (folder.path / "saved").exists()


def test_what_a_replica_leaves_running_ends_with_it(folder):
    result = folder.run(job(Master=role(script="setsid sleep 600 & echo $!")))
    assert (result.returncode, alive([int(result.stdout.split()[1])])) == (0, [])


def test_closing_the_output_stops_the_run(folder):
    process = folder.start(job(Master=role(script="echo $$$$; exec yes")))
    pids = pids_from(process, 1)
    process.stdout.close()
    assert (process.wait(60), alive(pids)) == (141, [])


def test_a_reader_that_has_stopped_reading_does_not_keep_sigterm_out(folder):
    process = folder.start(job(Master=role(script="echo $$$$; exec yes")))
    pids = pids_from(process, 1)
    eventually(lambda: "pipe_write" in Path(f"/proc/{process.pid}/wchan").read_text())
    process.terminate()
    assert (process.wait(60), alive(pids)) == (143, [])


def test_killing_a_containers_keeper_fails_the_replica_and_ends_what_it_kept(folder):
    process = folder.start(job(Master=role(1, "Never", script="sleep 600 & echo $PPID; echo $!; wait")))
    keeper, kept = pids_from(process, 2)
    os.kill(keeper, signal.SIGKILL)
    assert process.wait(60) == 1
    eventually(lambda: not alive([kept]) or "zombie" in Path(f"/proc/{kept}/status").read_text())


def with_a_secret():
    pod = {"volumes": [{"name": "token", "secret": {"secretName": "token"}}]}
    mounts = [{"name": "token", "mountPath": "/token"}]
    return secret("token", "key"), job(
        Master=role(script="ls /token/key; sleep 600", volumeMounts=mounts, pod=pod)
    )


def test_not_even_sigkill_leaves_a_secret_behind(folder):
    process = folder.start(*with_a_secret(), start_new_session=True)
    file = Path(process.stdout.readline().split()[1])
    assert file.read_text() == "hunter2"
    os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not file.exists())


def test_a_run_removes_the_secrets_that_a_power_cut_left_but_not_those_in_use(folder, tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    in_use = Path(folder.start(*with_a_secret(), env=env).stdout.readline().split()[1])
    abandoned = tmp_path / "slipway-run-abandoned" / "key"
    abandoned.parent.mkdir()
    abandoned.write_text("hunter2")
    assert folder.run(job(Master=role(script="true")), env=env).returncode == 0
    assert (abandoned.exists(), in_use.exists()) == (False, True)


def test_an_interrupted_wait_for_a_worker_is_no_success(folder):
    manifest = job(Master=role(script="true"), Worker=role(script="exec sleep 600"))
    process = folder.start(manifest, stderr=subprocess.PIPE)
    next(line for line in process.stderr if "until they are silent for 15m" in line)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
