"""The part of docs/tutorial.md that runs on a cluster."""

import shutil

import pytest

from tests import tutorial
from tests.e2e.project import Project
from tests.harness.cluster import Cluster


@pytest.mark.slow
@pytest.mark.usefixtures("pytorch_image", "transformers_image")
def test_the_commands_print_what_the_page_shows(project: Project, node, provide_volume, tmp_path):
    volume = node.folder / project.namespace
    volume.mkdir()
    # Kubernetes does not apply fsGroup to a hostPath volume.
    volume.chmod(0o777)
    provide_volume("results", volume)
    # The page names no namespace, so the context has to.
    reader = Cluster(shutil.copy(project.cluster.kubeconfig, tmp_path / "kubeconfig"))
    reader.kubectl("config", "set-context", "--current", f"--namespace={project.namespace}")

    tutorial.follow(tutorial.CLUSTER_PART, tmp_path, reader.env)
