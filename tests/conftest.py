"""The order of a test run (collect, download, leave the network, test) and the fixtures that tiers share."""

import os
import platform
import shlex
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from tests.api.use_of_rights import UseOfRights
from tests.failing_programs import frameworks
from tests.harness import (
    UnavailableError,
    corpus,
    distributions,
    downloads,
    engines,
    environments,
    images,
    isolation,
    katib,
    last_release,
    llama_cpp,
    models,
)
from tests.harness.cluster import Cluster
from tests.harness.control_plane import ControlPlane
from tests.harness.dashboard import chromium, tab
from tests.harness.debian import promtool_program
from tests.harness.image_registry import ImageRegistry, registry_program
from tests.harness.node_cluster import NodeCluster
from tests.harness.oauth2_proxy import oauth2_proxy_program
from tests.harness.object_stores import Azurite, MinIO, azurite_prefix, minio_program
from tests.harness.packagers import Packagers, packager_programs
from tests.harness.traefik import traefik_program

pytest.register_assert_rewrite("tests.scenarios")

TESTS = Path(__file__).parent
TIERS = ["unit", "local", "api", "e2e"]

# Every test that needs one of these is slow. Each has much to download, build or unpack.
SLOW_FIXTURES = {
    "transformers_image",
    "smollm_folder",
    "python_archive",
    "mlserver_programs",
    "kserve_python",
}
CLUSTERS_OF_THEIR_OWN = {"spare_plane", "spare_node"}

SPARING_OF_CORES = {
    # Kubernetes's programs collect their garbage less often.
    "GOGC": "200",
    # PyTorch's threads sleep while they wait for each other, where they would spin.
    "OMP_WAIT_POLICY": "PASSIVE",
    "KMP_BLOCKTIME": "0",
}

EXISTING_CLUSTER = os.environ.get("SLIPWAY_E2E_KUBECONFIG")

# What each fixture needs from the network.
DOWNLOADS: dict[str, list[Callable[[], object]]] = {
    "wheelhouse": [downloads.wheelhouse],
    "serving_wheelhouse": [downloads.serving_wheelhouse],
    "workflow_linters": [distributions.workflow_linters],
    "kind_programs": [distributions.kind_programs],
    "gpt2_folder": [models.gpt2],
    "chat_folder": [models.chatty_gpt2],
    "minilm_folder": [models.minilm],
    "llama_programs": [llama_cpp.programs],
    "tiny_gguf": [llama_cpp.tiny_model],
    "smollm_folder": [models.smollm],
    "control_plane": [downloads.control_plane_programs],
    "minio": [minio_program],
    "azurite": [azurite_prefix],
    "image_registry": [registry_program],
    "browser": [downloads.chromium_program],
    "shells": [downloads.shell_programs],
    "packagers": [packager_programs],
    "traefik": [traefik_program],
    "oauth2_proxy": [oauth2_proxy_program],
    "promtool": [promtool_program],
    "engine_machine": [engines.install_podman, engines.docker_folders, registry_program],
    "python_archive": [downloads.node_programs, images.mpi_layer],
    "spare_plane": [downloads.control_plane_programs],
    "spare_node": [NodeCluster.download_images, images.build_kubectl_stage, downloads.control_plane_programs],
    "old_release": [last_release.prepare, images.mpi_layer, minio_program],
    "katib": [katib.download],
    "mlserver_programs": [environments.mlserver_programs],
    "training_python": [environments.training_python],
    "more_frameworks": [environments.more_frameworks],
    "trainer_python": [environments.trainer_python],
    "accelerate_folder": [environments.accelerate_folder],
    "open_mpi": [environments.open_mpi],
    "failing_programs": [frameworks.download],
    "kserve_python": [environments.kserve_python],
}
if not EXISTING_CLUSTER:
    # First, because the images take longest.
    DOWNLOADS = {
        "node_cluster": [downloads.node_programs, downloads.control_plane_programs],
        "operator_image": [downloads.node_programs, images.build_kubectl_stage],
        "mpi_image": [downloads.node_programs, images.mpi_layer],
        "failing_programs_image": [downloads.node_programs, images.mpi_layer],
        "transformers_image": [downloads.node_programs, images.build_pytorch_stage, downloads.wheelhouse],
        "node_minio": [minio_program],
    } | DOWNLOADS
FAILED_DOWNLOADS = pytest.StashKey[dict[str, BaseException]]()

SKIPS_FAIL = os.environ.get("CI") == "true" and sys.platform == "linux" and platform.machine() == "x86_64"


def pytest_configure(config: pytest.Config) -> None:
    os.environ.update(SPARING_OF_CORES)
    config.pluginmanager.register(UseOfRights(config))
    isolation.isolate_environment()
    isolation.give_children_default_signals()
    # Before collection, since importing a test module may start threads.
    isolation.can_isolate_network()


def pytest_xdist_setupnodes(specs: list[Any]) -> None:
    """Starts each worker through a program that lets it have a network of its own."""
    for spec in specs:
        spec.python = shlex.join([sys.executable, "-P", isolation.__file__])


def pytest_report_header() -> str:
    if EXISTING_CLUSTER:
        return f"e2e cluster: {EXISTING_CLUSTER}"
    return "network: " + ("private" if isolation.can_isolate_network() else "shared with the host")


# First, so that `-m` and pytest-xdist see the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if fixtures_of(item) & SLOW_FIXTURES:
            item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    if hasattr(config, "workerinput"):
        fixtures_by_group = defaultdict(set)
        for item in items:
            fixtures_by_group[group_of(item)] |= fixtures_of(item)
        items.sort(key=lambda item: place_in_queue(fixtures_by_group[group_of(item)]))
    else:
        # Faults show early, and no cluster competes with the cheap tiers for cores.
        items.sort(key=tier_number)


def fixtures_of(item: pytest.Item) -> set[str]:
    return set(getattr(item, "fixturenames", ()))


def group_of(item: pytest.Item) -> str:
    """One worker runs all the tests of a group: those that share the node, or else those of one file."""
    if "node_cluster" in fixtures_of(item):
        return "node"
    return f"{item.path.parent.name}.{item.path.stem}"


def tier_number(item: pytest.Item) -> int:
    for number, tier in enumerate(TIERS):
        if item.path.is_relative_to(TESTS / tier):
            return number
    return 0


def place_in_queue(fixtures: set[str]) -> int:
    """Puts the longest groups first, judging by their fixtures, so that the workers end together."""
    if "node_cluster" in fixtures:
        return 0
    if fixtures & CLUSTERS_OF_THEIR_OWN:
        return 1
    # A worker keeps the shared control plane running from its first use, so those tests come late.
    if "control_plane" in fixtures:
        return 3
    return 2


# First, because pytest-xdist starts the tests as soon as each worker has reported its collection.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if session.config.option.collectonly:
        return
    used = {name for item in session.items for name in fixtures_of(item)}
    # Side by side, since each spends much of its time on the network or on one core.
    with ThreadPoolExecutor(4) as pool:
        jobs = {fixture: pool.submit(download_for, fixture) for fixture in DOWNLOADS if fixture in used}
    # An error is kept for the tests that need the fixture; the others can still run.
    failed = {fixture: error for fixture, job in jobs.items() if (error := job.exception())}
    session.config.stash[FAILED_DOWNLOADS] = failed
    if not (EXISTING_CLUSTER and "node_cluster" in used):
        isolation.isolate_network()


def download_for(fixture: str) -> None:
    for download in DOWNLOADS[fixture]:
        download()


def pytest_runtest_setup(item: pytest.Item) -> None:
    for fixture, error in item.config.stash[FAILED_DOWNLOADS].items():
        if fixture in fixtures_of(item):
            if isinstance(error, UnavailableError):
                pytest.skip(str(error))
            pytest.fail(f"could not prepare {fixture}: {error}", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    if SKIPS_FAIL and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        for_want_of_corpus = corpus.ABSENT in reason or "got empty parameter set" in reason
        if corpus.CORPUS.is_dir() or not for_want_of_corpus:
            report.outcome = "failed"
            report.longrepr = f"Every test must run in CI on x86-64 Linux. {reason}"
    return report


@pytest.fixture(scope="session")
def wheelhouse() -> Path:
    return downloads.wheelhouse()


@pytest.fixture(scope="session")
def gpt2_folder() -> Path:
    return models.gpt2()


@pytest.fixture(scope="session")
def chat_folder() -> Path:
    return models.chatty_gpt2()


@pytest.fixture(scope="session")
def minilm_folder() -> Path:
    return models.minilm()


@pytest.fixture(scope="session")
def llama_programs() -> Path:
    return llama_cpp.programs()


@pytest.fixture(scope="session")
def tiny_gguf() -> Path:
    return llama_cpp.tiny_model()


@pytest.fixture(scope="session")
def smollm_folder() -> Path:
    return models.smollm()


@pytest.fixture(scope="session")
def mlserver_programs() -> Path:
    return environments.mlserver_programs()


@pytest.fixture(scope="session")
def training_python() -> Path:
    return environments.training_python()


@pytest.fixture(scope="session")
def more_frameworks() -> Path:
    return environments.more_frameworks()


@pytest.fixture(scope="session")
def trainer_python() -> Path:
    return environments.trainer_python()


@pytest.fixture(scope="session")
def accelerate_folder() -> Path:
    return environments.accelerate_folder()


@pytest.fixture(scope="session")
def shells() -> Path:
    return downloads.shell_programs() / "bin"


@pytest.fixture(scope="session")
def open_mpi() -> Path:
    return environments.open_mpi()


@pytest.fixture(scope="session")
def failing_programs() -> None:
    frameworks.download()


@pytest.fixture(scope="session")
def kserve_python() -> Path:
    return environments.kserve_python()


@pytest.fixture(scope="session")
def packagers(tmp_path_factory: pytest.TempPathFactory) -> Packagers:
    return Packagers(tmp_path_factory.mktemp("helm"))


# Not for the session: Playwright keeps an event loop running, beside which no async test could start its own.
@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser: Any) -> Iterator[Any]:
    with tab(browser) as opened:
        yield opened


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def node_cluster() -> Iterator[Cluster]:
    if EXISTING_CLUSTER:
        yield Cluster(Path(EXISTING_CLUSTER).resolve())
        return
    with NodeCluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def operator_image(node_cluster: NodeCluster) -> str:
    if not EXISTING_CLUSTER:
        return node_cluster.import_operator_image()
    if "SLIPWAY_E2E_IMAGE" not in os.environ:
        pytest.fail("Set SLIPWAY_E2E_IMAGE to an image of this source that the cluster can pull.")
    return os.environ["SLIPWAY_E2E_IMAGE"]


@pytest.fixture(scope="session")
def pytorch_image(node_cluster: NodeCluster, transformers_image: str) -> str:
    if not EXISTING_CLUSTER:
        node_cluster.tag_image(images.TRANSFORMERS, images.PYTORCH)
    return images.PYTORCH


@pytest.fixture(scope="session")
def minio() -> Iterator[MinIO]:
    with MinIO() as server:
        yield server


@pytest.fixture(scope="session")
def azurite() -> Iterator[Azurite]:
    with Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def image_registry() -> Iterator[ImageRegistry]:
    with ImageRegistry() as server:
        yield server


@pytest.fixture(scope="session")
def transformers_image(node_cluster: NodeCluster) -> str:
    """An existing cluster must have this image already."""
    if not EXISTING_CLUSTER:
        archive = node_cluster.folder / "transformers.tar"
        images.build_transformers_archive(archive)
        node_cluster.import_image(archive)
        archive.unlink()
    return images.TRANSFORMERS
