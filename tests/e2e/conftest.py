import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.e2e.project import Project
from tests.harness import images
from tests.harness.cluster import Cluster
from tests.harness.installation import install_operator, operator_log
from tests.harness.node_cluster import NODE_ADDRESS, NodeCluster
from tests.harness.object_stores import MinIO


@pytest.fixture(scope="session")
def installed(node_cluster: Cluster, operator_image: str) -> Cluster:
    """The cluster, with the operator running in a pod."""
    install_operator(node_cluster, operator_image)
    return node_cluster


@pytest.fixture
def project(installed: Cluster) -> Iterator[Project]:
    project = Project(installed, f"slipway-test-{secrets.token_hex(3)}")
    installed.kubectl("create", "namespace", project.namespace)
    project.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")
    yield project
    # pytest shows this only for a test that failed.
    print(project.kubectl("get", "pytorchjobs,inferenceservices,pods,events").stdout, operator_log(installed))
    installed.kubectl("delete", "namespace", project.namespace, "--wait=false")


@pytest.fixture(scope="session")
def node(node_cluster: Cluster) -> NodeCluster:
    if not isinstance(node_cluster, NodeCluster):
        pytest.skip("needs a node that shares this machine's files and network")
    return node_cluster


@pytest.fixture(scope="session")
def node_minio(node: NodeCluster) -> Iterator[MinIO]:
    with MinIO(NODE_ADDRESS) as server:
        yield server


@pytest.fixture(scope="session")
def mpi_image(node, tmp_path_factory):
    archive = tmp_path_factory.mktemp("mpi") / "image.tar"
    images.write_archive(
        archive, "localhost/open-mpi:test", [images.mpi_layer()], path=images.DEBIAN_PATH, command=["sh"]
    )
    node.import_image(archive)
    archive.unlink()


@pytest.fixture
def provide_volume(node: NodeCluster, project: Project) -> Callable[[str, Path], None]:
    """Does a provisioner's work: sets a folder of the node aside for the claim of that name."""

    def provide(claim: str, folder: Path) -> None:
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "2Gi"},
            "claimRef": {"namespace": project.namespace, "name": claim},
            "hostPath": {"path": str(folder), "type": "Directory"},
        }
        metadata = {"name": f"{project.namespace}-{claim}"}
        project.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})

    return provide
