import pytest

from tests.harness.commands import run
from tests.scenarios import SCENARIOS, check_ending, manifest_of, start_all


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run_one(scenario, out):
        manifest = manifest_of(scenario, "unused:1", out)
        return run("slipway", "run", "-o", "json", "-", input=manifest, cwd=out, check=False, timeout=120)

    return start_all(run_one, tmp_path_factory.mktemp("scenarios"), at_once=7)


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_ends_as_on_a_cluster(runs, name):
    check_ending(SCENARIOS[name], *runs[name].result())
