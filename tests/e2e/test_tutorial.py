"""The part of docs/tutorial.md that runs on a cluster, followed with Slipway from its wheel."""

import shutil

import pytest

from slipway.planning.settings import OWN_IMAGE
from tests import tutorial
from tests.e2e.project import Project
from tests.harness import distributions


@pytest.mark.slow
@pytest.mark.usefixtures("pytorch_image", "transformers_image", "wheelhouse")
def test_the_commands_print_what_the_page_shows(project: Project, node, provide_volume, tmp_path):
    volume = node.folder / project.namespace
    volume.mkdir()
    # Kubernetes does not apply fsGroup to a hostPath volume.
    volume.chmod(0o777)
    provide_volume("results", volume)
    # The page names no namespace, so the context has to.
    kubeconfig = shutil.copy(node.kubeconfig, tmp_path / "kubeconfig")
    node.kubectl(
        f"--kubeconfig={kubeconfig}", "config", "set-context", "--current", f"--namespace={project.namespace}"
    )

    wheel = distributions.build(OWN_IMAGE, tmp_path / "dist").wheel
    env = distributions.install(wheel.as_uri(), tmp_path / "venv")
    (tmp_path / "venv/bin/kubectl").symlink_to(shutil.which("kubectl", path=node.env["PATH"]))

    tutorial.follow(tutorial.CLUSTER_PART, tmp_path, env | {"KUBECONFIG": str(kubeconfig)})
