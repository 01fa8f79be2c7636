import json
import os

import pytest

from tests.builders import job, role
from tests.harness import CHECKOUT
from tests.harness.commands import run

FOREVER = "exec sleep 600"


def test_a_failure_names_the_first_replica_its_code_and_its_last_lines(folder):
    worker = role(1, "Never", script="seq 100; printf 'no newline' >&2; exit 7")
    result = folder.run(job(Master=role(1, "Never", script=f"echo unrelated; {FOREVER}"), Worker=worker))
    summary = result.stdout[result.stdout.index("PyTorchJob job Failed") :].splitlines()
    assert result.returncode == 1
    assert "job-worker-0, which failed with exit code 7" in summary[1]
    assert [line.strip() for line in summary[2:]] == [*map(str, range(87, 101)), "no newline"]


def test_a_container_restarts_in_place_until_it_succeeds(folder):
    result = folder.run(job(Master=role(script="[ -e once ] || { touch once; exit 3; }; echo recovered")))
    assert (result.returncode, "recovered" in result.stdout) == (0, True)
    assert "failed with exit code 3" in result.stderr


def test_the_backoff_limit_ends_a_crash_loop_and_shows_the_first_crash(folder):
    script = "echo >> runs; echo run $(grep -c '' runs); exit 3"
    result = folder.run(job(Master=role(script=script), run_policy={"backoffLimit": 1}), flags=["-o", "json"])
    (report,) = json.loads(result.stdout)
    assert (result.returncode, report["state"], report["lastLines"]) == (1, "Failed", ["run 1"])
    assert "backoff limit" in report["message"]


def test_a_killed_replica_is_replaced_under_exit_code(folder):
    script = "[ -e once ] || { touch once; kill -9 $$$$; }; echo again"
    result = folder.run(job(Master=role(1, "ExitCode", script=script)))
    assert (result.returncode, "again" in result.stdout) == (0, True)
    assert "exit code 137 (SIGKILL)" in result.stderr


def test_an_earlier_crash_does_not_hide_the_one_that_ended_the_job(folder):
    worker = role(script=f"[ -e once ] || {{ touch once; echo hiccup; exit 3; }}; touch twice; {FOREVER}")
    master = role(1, "Never", script="until [ -e twice ]; do sleep 0.1; done; echo the cause; exit 4")
    assert folder.run(job(Master=master, Worker=worker)).stdout.endswith(
        "exit code 4. Its last lines:\n  the cause\n"
    )


def test_the_deadline_fires_with_nothing_else_happening(folder):
    result = folder.run(job(Master=role(script=FOREVER), run_policy={"activeDeadlineSeconds": 1}))
    assert (result.returncode, "deadline" in result.stdout) == (1, True)


def test_a_job_that_can_no_longer_end_does_not_hang(folder):
    result = folder.run(
        job(
            "TFJob",
            PS=role(script=FOREVER),
            Worker=role(2, script="exit 1"),
            spec={"enableDynamicWorker": True},
        )
    )
    assert (result.returncode, "cannot go on" in result.stdout) == (1, True)


def test_one_failed_job_of_two_fails_the_run_but_not_the_other_job(folder):
    good = job(name="good", Master=role(script="sleep 0.5"))
    bad = job(name="bad", Master=role(1, "Never", script="false"))
    result = folder.run(good, bad, flags=["-o", "json"])
    assert (result.returncode, [each["state"] for each in json.loads(result.stdout)]) == (
        1,
        ["Succeeded", "Failed"],
    )


def test_status_and_logs_outlive_the_run(folder):
    for word in ("first", "second"):
        folder.run(job(Master=role(script=f"printf '{word}\\t\\377\\r\\n'")))
    listed = json.loads(folder.slipway("list", "--local", "-o", "json").stdout)
    assert [(each["name"], each["state"]) for each in listed] == [("job", "Succeeded")] * 2
    assert folder.slipway("logs", "pytorchjob/job", "--local").stdout == "[job-master-0] second\t\ufffd\n"
    missing = folder.slipway("logs", "jobb", "--local")
    assert (missing.returncode, "did you mean 'job'?" in missing.stderr) == (2, True)


@pytest.mark.parametrize("command", [["list"], ["logs", "stored"], ["why", "stored"]])
def test_with_no_cluster_local_is_suggested_where_something_has_run(command, tmp_path):
    for cwd, has_runs in ((CHECKOUT / "tests/local/jobs/format-1", True), (tmp_path, False)):
        result = run("slipway", *command, "--kubeconfig", tmp_path / "absent", cwd=cwd, check=False)
        assert (result.returncode, "add --local" in result.stderr) == (2, has_runs)


@pytest.mark.parametrize("command", [["list"], ["logs", "stored"], ["why", "stored"]])
def test_local_and_a_cluster_cannot_both_be_meant(command, tmp_path):
    result = run("slipway", *command, "--local", "--context=work", cwd=tmp_path, check=False)
    assert (result.returncode, "needs no --kubeconfig" in result.stderr) == (2, True)


def test_no_flag_may_be_abbreviated():
    assert [run("slipway", *each, check=False).returncode for each in (["--vers"], ["list", "--he"])] == [
        2,
        2,
    ]


def test_a_store_in_format_1_opens():
    stored = CHECKOUT / "tests/local/jobs/format-1"
    (entry,) = json.loads(run("slipway", "list", "--local", "-o", "json", cwd=stored).stdout)
    assert (entry["name"], entry["state"], entry["firstFailure"]["exitCode"]) == ("stored", "Failed", 3)
    assert run("slipway", "logs", "stored", "--local", cwd=stored).stdout == "[stored-master-0] kept\n"


def test_a_store_from_a_later_release_is_refused_and_left_alone(folder):
    (folder.path / ".slipway").mkdir()
    (folder.path / ".slipway/format").write_text("99\n")
    result = folder.run(job(Master=role(script="true")))
    assert (result.returncode, os.listdir(folder.path / ".slipway")) == (2, ["format"])


def test_replicas_get_their_own_colours_only_when_wanted(folder):
    manifest = job("TFJob", Worker=role(2, script="echo hi"))
    assert "\x1b" not in folder.run(manifest).stdout
    lines = folder.run(manifest, env=os.environ | {"FORCE_COLOR": "1"}).stdout.splitlines()
    assert len({line.partition("m[job")[0] for line in lines if line.endswith(" hi")}) == 2


@pytest.mark.slow
def test_with_no_backoff_limit_a_program_that_always_fails_alike_is_given_up(folder):
    (folder.path / "train.py").write_text("open('runs', 'a').write('.'); {}['lr']")
    result = folder.run(job(Master=role(command=["torchrun", "train.py"])), flags=["-o", "json"])
    (report,) = json.loads(result.stdout)
    assert (result.returncode, (folder.path / "runs").read_text()) == (1, ".....")
    assert "failed at once in the same way 5 times" in report["message"]
    assert "KeyError: 'lr'" in report["message"]
