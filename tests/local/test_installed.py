"""Slipway as a user gets it: installed by pip into a new environment, and run far from the checkout."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from slipway import __version__
from tests import tutorial
from tests.harness import CHECKOUT, distributions
from tests.harness.commands import run
from tests.harness.distributions import Distribution
from tests.harness.packagers import Packagers, parse

REPOSITORY = "registry.example:5000/team/slipway"


@pytest.fixture(scope="module")
def dist(wheelhouse: Path, tmp_path_factory: pytest.TempPathFactory) -> Distribution:
    return distributions.build(REPOSITORY, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def shell(dist: Distribution, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    return distributions.install(dist.wheel.as_uri(), tmp_path_factory.mktemp("venv"))


@pytest.fixture
def serving_wheelhouse() -> None:
    """Asking for this has the wheels downloaded."""


def operator_of(objects: list[dict]) -> dict:
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]["containers"][0]


def images_of(objects: list[dict]) -> tuple[str, str]:
    """The operator's and the model server's. Of several flags for the latter, the last counts."""
    operator = operator_of(objects)
    flag = "--runtime-image=slipway-transformers-image="
    servers = [each.removeprefix(flag) for each in operator["args"] if each.startswith(flag)]
    return operator["image"], servers[-1]


def test_an_installed_slipway_runs_a_job(shell: dict[str, str], tmp_path: Path):
    shutil.copy(CHECKOUT / "examples/hello.yaml", tmp_path)

    result = run("slipway", "run", "hello.yaml", cwd=tmp_path, env=shell, timeout=120)

    assert "hello from rank 0 of 2" in result.stdout
    assert "hello from rank 1 of 2" in result.stdout


def test_the_wheel_holds_every_file_of_the_package(dist: Distribution):
    listing = run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT / "src"
    ).stdout
    files = {name for name in listing.splitlines() if (CHECKOUT / "src" / name).is_file()}
    with zipfile.ZipFile(dist.wheel) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("slipway/")} == files


@pytest.mark.slow
def test_the_wheel_the_chart_and_the_manifest_install_the_named_images(
    dist: Distribution, shell: dict[str, str], packagers: Packagers
):
    of_manifest = parse(dist.manifest.read_text())
    of_wheel = parse(run("slipway", "manifests", env=shell).stdout)
    of_chart = parse(packagers.helm("template", "slipway", dist.chart).stdout)

    assert of_wheel == of_manifest
    assert operator_of(of_chart) == operator_of(of_manifest)
    assert images_of(of_manifest) == (
        f"{REPOSITORY}:{__version__}",
        f"{REPOSITORY}-transformers:{__version__}",
    )


def test_a_mirror_takes_the_registrys_place_in_both_names(dist: Distribution, packagers: Packagers):
    objects = parse(packagers.helm("template", "slipway", dist.chart, "--set=mirror=mirror.example").stdout)
    mirrored = "mirror.example/team/slipway"
    assert images_of(objects) == (f"{mirrored}:{__version__}", f"{mirrored}-transformers:{__version__}")


@pytest.mark.parametrize(
    ("image", "complaint"),
    [("registry.example/Team/slipway", "is not an image"), (f"slipway@sha256:{'0' * 64}", "give a tag")],
)
def test_a_name_that_cannot_serve_builds_nothing(image: str, complaint: str, tmp_path: Path):
    result = run(sys.executable, CHECKOUT / "scripts/dist.py", image, tmp_path, check=False)
    assert result.returncode != 0
    assert complaint in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.usefixtures("serving_wheelhouse")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_the_tutorial(source: str, dist: Distribution, tmp_path: Path):
    url = dist.wheel.as_uri() if source == "wheel" else distributions.git_url(tmp_path / "repository")
    env = distributions.install(url, tmp_path / "venv", to_serve=True)
    shutil.rmtree(tmp_path / "repository", ignore_errors=True)

    tutorial.follow(tutorial.LOCAL_PART, tmp_path, env)
