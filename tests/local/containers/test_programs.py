"""Real frameworks in containers, and the commands that look into a run."""

import json
import os
import re
import shutil
import sys
import tarfile
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests import examples
from tests.builders import job
from tests.harness import CHECKOUT, images
from tests.harness.waiting import eventually
from tests.local.containers.desk import PYTHON, add_file, once
from tests.local.jobs.more_frameworks import CASES
from tests.scenarios import pod_specs


def with_packages_of(manifest, *prefixes):
    """The frameworks are mounted, since it would take minutes to put their gigabytes in an image."""
    for pod in pod_specs(manifest):
        container = pod["containers"][0]
        path = f"{prefixes[0]}/bin:{images.DEBIAN_PATH}"
        container["env"] = [*container.get("env", ()), {"name": "PATH", "value": path}]
        for number, prefix in enumerate(dict.fromkeys(map(str, prefixes))):
            pod.setdefault("volumes", []).append({"name": f"python{number}", "hostPath": {"path": prefix}})
            mount = {"name": f"python{number}", "mountPath": prefix, "readOnly": True}
            container.setdefault("volumeMounts", []).append(mount)
    return manifest


@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_open_mpi_computes_with_ranks_in_every_worker(any_python_desk, version):
    manifest = yaml.safe_load((CHECKOUT / "examples/mpi-pi.yaml").read_text())
    if version == "v1":
        worker = manifest["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
        del worker["command"], worker["readinessProbe"]
    output = any_python_desk.succeed(manifest | {"apiVersion": f"kubeflow.org/{version}"})
    assert "pi is 3.14159265, from 4 ranks on 2 hosts" in output


TRAINING = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(60):
    optimizer.zero_grad()
    # Each rank pulls towards its own number, so only together do they end between them.
    (model(torch.ones(1)) - 2 * dist.get_rank()).square().sum().backward()
    optimizer.step()
print(f"weight {model.module.weight.item():.2f}")
dist.destroy_process_group()
"""


@pytest.mark.usefixtures("python_archive")
def test_a_two_node_pytorch_job_with_no_command_trains(desk):
    with tarfile.open(desk.path / "program.layer", "w") as contents:
        add_file(contents, "train.py", TRAINING)
    layers = [images.mpi_layer(), desk.path / "program.layer"]
    entry_point = [sys.executable, "-m", "torch.distributed.run", "/train.py"]
    archive = desk.path / "image.tar"
    images.write_archive(
        archive, "trainer:1", layers, path=images.DEBIAN_PATH, command=[], Entrypoint=entry_point
    )
    desk.user.load(archive)
    manifest = job(Master=once(image="trainer:1"), Worker=once(image="trainer:1"))
    output = desk.succeed(with_packages_of(manifest, sys.prefix), flags=())
    assert "[job-master-0] weight 1.00\n" in output
    assert "[job-worker-0] weight 1.00\n" in output


@pytest.mark.parametrize("kind", CASES)
def test_three_ranks_each_add_their_part(python_desk, more_frameworks, kind):
    program, roles = CASES[kind]
    (python_desk.path / "train.py").write_text(program)
    manifest = json.loads(json.dumps(job(kind, **roles)))
    python = Path(os.path.realpath(more_frameworks / "python")).parent.parent
    with_packages_of(manifest, more_frameworks.parent, python, sys.prefix)
    output = python_desk.succeed(manifest, flags=["--containers", "--image", PYTHON, "--workdir", "."])
    assert output.count("total 111") == 3, output


def test_tensorflow_trains(python_desk):
    documents = examples.manifests("tensorflow-iris")
    shutil.copytree(examples.EXAMPLES / "tensorflow-iris", python_desk.path, dirs_exist_ok=True)
    output = python_desk.succeed(
        *with_packages_of(documents, sys.prefix), flags=["--containers", "--image", PYTHON, "--workdir", "."]
    )
    assert float(re.findall(r"held-out accuracy: ([\d.]+)", output)[-1]) > 0.85


WAITING = """
import os, time
def wait_for_data():
    open("/work/" + os.environ["PET_NODE_RANK"], "w").close()
    time.sleep(600)
wait_for_data()
"""


def test_a_command_runs_in_its_folder_and_can_be_entered_examined_and_stopped(any_python_desk):
    desk = any_python_desk
    (desk.path / "train.py").write_text(WAITING)
    desk.hand_over()
    flags = ["--containers", "--detach", "--name=job", "--nodes=2", f"--image={PYTHON}", "--mount=work:/work"]
    started = desk.slipway("run", *flags, "--", "python", "train.py")
    assert started.returncode == 0, started.stderr
    try:
        claim = desk.path / ".slipway/claims/default/work"
        eventually(lambda: len(list(claim.glob("*"))) == 2, 90, what="both nodes")
        entered = partial(desk.slipway, "exec", "job", "--local", "-r", "node-0-1", "--", "sh", "-c")
        eventually(lambda: entered("true").returncode == 0, what="the entrance")
        result = entered("echo $PWD $PET_NODE_RANK; cat; exit 7", input="typed")
        assert (result.returncode, result.stdout) == (7, "/workdir 1\ntyped")
        stacks = desk.slipway("stacks", "job", "--local")
        # Without root, a person cannot read the memory of a rootful engine's processes.
        expected = "add --sudo" if desk.user.engine == "docker" else "wait_for_data"
        assert expected in stacks.stdout + stacks.stderr, stacks.stdout + stacks.stderr
    finally:
        assert desk.slipway("stop", "job", "--local").returncode == 0
    eventually(lambda: not desk.user.leftovers(), 60, what="the clean-up")
    assert {path.stat().st_uid for path in claim.iterdir()} == {desk.user.uid}
