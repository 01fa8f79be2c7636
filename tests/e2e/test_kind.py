"""The README's way to a first job, with real Docker and podman, and the test node in the place of kind's.

kind cannot make a cluster without its node image. So it only reads each command line, and a stand-in acts.
"""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from slipway.planning.settings import OWN_IMAGE
from tests.e2e.separate_node import separate_node
from tests.harness import CHECKOUT, distributions, images
from tests.harness.commands import run
from tests.harness.engines import EngineMachine, EngineUser
from tests.harness.installation import NAMESPACE, empty
from tests.harness.node_cluster import NodeCluster

pytestmark = pytest.mark.slow

# It stands for kind's node in the engine.
NODE_CONTAINER = "slipway-control-plane"
KIND_STAND_IN = """\
#!/bin/sh
set -eu
{kind} "$@" --help > /dev/null
for last; do case $last in --kubeconfig=*) kubeconfig=${{last#*=}};; esac; done
engine=$KIND_EXPERIMENTAL_PROVIDER
case "$1 $2" in
"get nodes") $engine ps --all --filter=name={container} --format='{{{{.Names}}}}';;
"create cluster") $engine create --name={container} --network=none {pause}; cp {kubeconfig} "$kubeconfig";;
"export kubeconfig") cp {kubeconfig} "$kubeconfig";;
"load image-archive") ctr -a {socket} --namespace=k8s.io images import --all-platforms --digests - < "$last";;
"delete cluster") $engine rm --force {container};;
*) exit 1;;
esac
"""


@pytest.fixture(scope="module")
def spare_node() -> Iterator[NodeCluster]:
    with separate_node() as node:
        yield node


@pytest.fixture(scope="module")
def engine_machine() -> Iterator[EngineMachine]:
    with EngineMachine() as machine:
        yield machine


@pytest.fixture
def kind_programs() -> Path:
    return distributions.kind_programs()


def write_programs(folder: Path, user: EngineUser, clone: Path, node: NodeCluster, kind: Path) -> None:
    kubeconfig = shutil.copy(node.kubeconfig, folder / "kubeconfig")
    context = node.kubectl("config", "current-context").stdout.strip()
    node.kubectl(f"--kubeconfig={kubeconfig}", "config", "rename-context", context, "kind-slipway")
    socket = node.folder / "containerd.sock"
    scripts = {
        "kind": KIND_STAND_IN.format(
            kind=kind, container=NODE_CONTAINER, pause=images.PAUSE, kubeconfig=kubeconfig, socket=socket
        ),
        # As a client whose daemon does not run. It also hides this machine's own engines.
        "docker": "#!/bin/sh\nexit 1\n",
        "podman": "#!/bin/sh\nexit 1\n",
    }
    scripts[user.engine] = f'#!/bin/sh\nexec {shlex.join(user.command([user.engine], clone))} "$@"\n'
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def make_clone(folder: Path) -> Path:
    """The engines have no network, so its Containerfile starts from an image that is already built."""
    (folder / "examples").mkdir(parents=True)
    shutil.copy(CHECKOUT / "examples/hello.yaml", folder / "examples")
    shutil.copy(CHECKOUT / ".dockerignore", folder)
    (folder / "Containerfile").write_text(f"FROM {OWN_IMAGE} AS operator\nLABEL build=1\n")
    return folder


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_the_readme_leads_to_a_job_and_may_be_followed_twice(
    engine: str, spare_node: NodeCluster, engine_machine: EngineMachine, kind_programs: Path, tmp_path: Path
):
    empty(spare_node)
    user = getattr(engine_machine, engine)()
    for archive in ("operator.tar", "pause.tar"):
        user.load(shutil.copy(spare_node.folder / archive, engine_machine.folder))
    clone = make_clone(engine_machine.folder / f"{engine}-clone")
    write_programs(tmp_path, user, clone, spare_node, kind_programs / "kind")
    # Reading this one is an error, and writing it shows.
    users_own = tmp_path / "users-kubeconfig"
    users_own.write_text("not: [a kubeconfig")
    env = spare_node.env | {"KUBECONFIG": str(users_own)}
    env["PATH"] = f"{tmp_path}:{env['PATH']}"

    (block,) = re.findall(r"```sh\n(make kind\b.*?)```", (CHECKOUT / "README.md").read_text(), re.S)
    assert len(block.splitlines()) <= 3
    # What the Makefile runs, once it has installed the programs.
    script = shlex.join([sys.executable, str(CHECKOUT / "scripts/kind.py"), ".cache/kind/config"])
    commands = block.replace("make kind", script)

    def follow_readme() -> dict:
        result = run("sh", "-ec", commands, cwd=clone, env=env, timeout=900)
        assert "hello from rank 0 of 2" in result.stdout
        return spare_node.get("deployment/slipway", "-n", NAMESPACE)["spec"]["template"]

    first = follow_readme()
    with (clone / "Containerfile").open("a") as file:
        file.write("LABEL build=2\n")
    assert follow_readme() != first

    run("sh", "-ec", f"{script} --delete", cwd=clone, env=env)
    assert user.leftovers() == []
    assert users_own.read_text() == "not: [a kubeconfig"
    assert spare_node.get("events", "--all-namespaces", "--field-selector=reason=Pulling")["items"] == []
