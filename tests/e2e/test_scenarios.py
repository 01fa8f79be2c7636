import pytest

from tests.e2e.project import Project
from tests.harness.waiting import eventually
from tests.scenarios import SCENARIOS, check_ending, manifest_of, start_all


def project_of(cluster, out):
    return Project(cluster, f"scenario-{out.name}")


@pytest.fixture(scope="module")
def runs(installed, node, operator_image, tmp_path_factory):
    def run_one(scenario, out):
        project = project_of(installed, out)
        installed.kubectl("create", "namespace", project.namespace)
        project.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")
        manifest = manifest_of(scenario, operator_image, out)
        return project.slipway("run", "--cluster", "-o", "json", "-", input=manifest, check=False)

    return start_all(run_one, tmp_path_factory.mktemp("scenarios"), at_once=5)


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_ends_as_on_this_machine_and_no_pod_runs_on(installed, runs, name):
    result, out = runs[name].result()
    check_ending(SCENARIOS[name], result, out)

    project = project_of(installed, out)
    unfinished = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
    eventually(lambda: not project.kubectl("get", "pods", unfinished, "-o=name").stdout, 60)


def test_a_pod_that_was_stopped_keeps_its_log(installed, runs):
    _, out = runs["a worker is stopped when it falls silent, and no sooner"].result()
    assert "[job-worker-0] 20\n" in project_of(installed, out).slipway("logs", "job").stdout
