"""The Secrets that hold a folder: who owns them, when they are sent, and when they go."""

import json
import random

import pytest

from tests.builders import exited
from tests.harness.commands import run
from tests.harness.users import editor_of
from tests.harness.waiting import eventually


@pytest.fixture
def submit(team, tmp_path):
    """Runs a command in the folder `submit.folder`, as a user who has only `edit`."""
    env = editor_of(team.plane, team.namespace, tmp_path)

    def submit(*flags):
        command = ["slipway", "run", "--cluster", "--detach", *flags, "--", "python", "train.py"]
        return run(*command, cwd=submit.folder, env=env, check=False, timeout=120)

    submit.folder = tmp_path / "job"
    submit.folder.mkdir()
    (submit.folder / "data").write_bytes(random.Random(0).randbytes(1_500_000))
    return submit


def owners(team):
    """The names of each Secret's owners, by its UID."""
    metadata = (secret["metadata"] for secret in team.all("secrets").values())
    return {
        each["uid"]: sorted(owner["name"] for owner in each.get("ownerReferences", ())) for each in metadata
    }


@pytest.mark.usefixtures("operator")
def test_an_archive_is_sent_once_and_goes_with_its_last_job(team, submit):
    assert "in 2 Secrets" in submit().stderr
    parts = owners(team)
    assert list(parts.values()) == [["job"], ["job"]]

    # A finished run gives way to the next, which finds the folder where it was.
    (pod,) = team.pods(1)
    team.report(exited(0, "node"), pod)
    team.reaches("Complete", "trainjob/job")
    first = team.get("trainjob/job")["metadata"]["uid"]
    assert "has this folder already" in submit().stderr
    assert team.get("trainjob/job")["metadata"]["uid"] != first
    assert submit("--name", "other").returncode == 0
    assert owners(team) == {uid: ["job", "other"] for uid in parts}

    (submit.folder / "train.py").write_text("edited")
    refused = submit()
    assert (refused.returncode, "--replace" in refused.stderr) == (2, True)
    assert owners(team).keys() == parts.keys()

    team.kubectl("delete", "trainjob/job")
    eventually(lambda: owners(team) == {uid: ["other"] for uid in parts}, 60)
    team.kubectl("delete", "trainjob/other")
    eventually(lambda: owners(team) == {}, 60)


def test_a_quota_that_stops_the_folder_halfway_leaves_nothing_behind(team, submit):
    team.kubectl("create", "quota", "few", "--hard=secrets=1")
    used = {"hard": {"secrets": "1"}, "used": {"secrets": "0"}}
    team.kubectl("patch", "quota/few", "--subresource=status", "-p", json.dumps({"status": used}))
    refused = submit()
    assert (refused.returncode, "exceeded quota" in refused.stderr) == (2, True), refused.stderr
    assert (team.all("secrets"), team.all("trainjobs")) == ({}, {})
