"""The workflow that publishes a release, as far as it can be checked away from GitHub."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from slipway import __version__
from tests.harness import CHECKOUT, distributions
from tests.harness.commands import run

WORKFLOW = CHECKOUT / ".github/workflows/release.yaml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]


@pytest.fixture
def workflow_linters() -> Path:
    return distributions.workflow_linters()


def test_actionlint_and_shellcheck_find_nothing(workflow_linters: Path):
    shellcheck = f"-shellcheck={workflow_linters / 'shellcheck'}"
    assert run(workflow_linters / "actionlint", shellcheck, WORKFLOW, cwd=CHECKOUT).stdout == ""


def choose_names(tag: str, output: Path) -> subprocess.CompletedProcess[str]:
    (script,) = (step["run"] for step in JOBS["package"]["steps"] if step.get("id") == "names")
    given = {"GITHUB_REF_NAME": tag, "GITHUB_REPOSITORY_OWNER": "Some-Team", "GITHUB_OUTPUT": str(output)}
    return run("bash", "-eo", "pipefail", "-c", script, cwd=CHECKOUT, env=os.environ | given, check=False)


def test_the_versions_tag_is_published_under_the_owner_in_lower_case(tmp_path: Path):
    assert choose_names(f"v{__version__}", tmp_path / "output").returncode == 0
    assert (tmp_path / "output").read_text() == f"version={__version__}\nowner=some-team\n"


@pytest.mark.parametrize("tag", ["v0.0.1", f"v{__version__}-rc1"])
def test_another_tag_is_refused(tag: str, tmp_path: Path):
    result = choose_names(tag, tmp_path / "output")
    assert result.returncode == 1
    assert f"Tag it v{__version__}" in result.stdout


def test_no_job_may_write_before_the_tag_has_been_checked():
    for name, job in JOBS.items():
        if "write" in job["permissions"].values():
            assert "package" in job["needs"], name


def test_the_images_that_it_builds_are_stages_of_the_containerfile():
    for target in JOBS["images"]["strategy"]["matrix"]["target"]:
        assert f" AS {target}\n" in (CHECKOUT / "Containerfile").read_text()
