from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.e2e.project import Project
from tests.e2e.traffic.chat_service import ChatService, operator_flag
from tests.harness.cluster import Cluster
from tests.harness.node_cluster import NodeCluster
from tests.harness.traefik import ingress_controller


@pytest.fixture
def chat(project: Project, node: NodeCluster, operator_image: str, tmp_path: Path) -> Iterator[ChatService]:
    chat = ChatService(project, node, operator_image, tmp_path)
    yield chat
    # pytest shows this only for a test that failed.
    print(project.status("chat"), chat.logs()[-6000:], sep="\n")


@pytest.fixture(scope="module")
def traefik(installed: Cluster, node: NodeCluster) -> Iterator[str]:
    """The URL of an Ingress controller. The operator makes Ingresses for as long as it runs."""
    with operator_flag(installed, "--ingress-domain=models.test"), ingress_controller(installed) as url:
        yield url
