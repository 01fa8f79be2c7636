import secrets
from collections.abc import Iterator

import pytest

from tests.e2e.project import Project
from tests.harness.cluster import Cluster
from tests.harness.installation import install_operator, operator_log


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
    print(project.kubectl("get", "pytorchjobs,pods,events").stdout, operator_log(installed))
    installed.kubectl("delete", "namespace", project.namespace, "--wait=false")
