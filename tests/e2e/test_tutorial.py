"""The part of docs/tutorial.md that runs on a cluster."""

import shutil

import pytest

from tests import tutorial
from tests.e2e.project import Project
from tests.harness.cluster import Cluster
from tests.harness.commands import run


@pytest.mark.slow
@pytest.mark.usefixtures("transformers_image")
def test_the_commands_print_what_the_page_shows(project: Project, node, provide_volume, tmp_path):
    volume = node.folder / project.namespace
    volume.mkdir()
    # Kubernetes does not apply fsGroup to a hostPath volume.
    volume.chmod(0o777)
    provide_volume("models", volume)
    # The page names no namespace, so the context has to.
    reader = Cluster(shutil.copy(project.cluster.kubeconfig, tmp_path / "kubeconfig"))
    reader.kubectl("config", "set-context", "--current", f"--namespace={project.namespace}")
    # The reader still has the files that the local part wrote.
    tutorial.save_files(tmp_path)
    for command, _ in tutorial.commands(tutorial.LOCAL_PART):
        if command.startswith("sed "):
            run("sh", "-c", command, cwd=tmp_path)

    tutorial.follow(tutorial.CLUSTER_PART, tmp_path, reader.env)
