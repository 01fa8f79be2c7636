import pytest

from tests.local.containers.desk import BUSYBOX
from tests.scenarios import SCENARIOS, check_ending, manifest_of, start_all

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(user_of, tmp_path_factory):
    user = user_of("podman")

    def run_one(scenario, out):
        manifest = manifest_of(scenario, BUSYBOX, out)
        return user.run(
            "slipway", "run", "--containers", "-o", "json", "-", input=manifest, cwd=out, check=False
        )

    yield start_all(run_one, tmp_path_factory.mktemp("scenarios"), at_once=4)
    assert user.leftovers() == []


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_ends_as_on_a_cluster(runs, name):
    check_ending(SCENARIOS[name], *runs[name].result())
