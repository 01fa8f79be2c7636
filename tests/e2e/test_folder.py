"""A folder goes to a real node in one command, sent by someone who has only `edit` in one namespace."""

import hashlib
import importlib.util
import random
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests import small_project
from tests.e2e.project import PATIENCE, Project
from tests.harness import CHECKOUT, images
from tests.harness.commands import run
from tests.harness.rights import grant
from tests.harness.users import editor_of
from tests.harness.waiting import eventually
from tests.harness.wheels import write_wheel


@dataclass(frozen=True)
class Engineer:
    """A user with `edit`, at a terminal in a project's folder."""

    project: Project
    folder: Path
    env: dict[str, str]

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def slipway(self, *arguments, env=None, **options):
        env = self.env | (env or {})
        return run("slipway", *arguments, cwd=self.folder, env=env, timeout=PATIENCE, **options)

    def secrets(self):
        return self.project.kubectl("get", "secrets", "-o=name").stdout.split()


@pytest.fixture
def engineer(project, node, tmp_path):
    (tmp_path / "My project").mkdir()
    return Engineer(project, tmp_path / "My project", editor_of(node, project.namespace, tmp_path))


@pytest.fixture
def restricted(project):
    project.kubectl("label", "namespace", project.namespace, "pod-security.kubernetes.io/enforce=restricted")


@pytest.fixture(scope="module")
def image_with_only_cat(node, tmp_path_factory):
    """It has no shell, no Python and no home, and its user is root."""
    archive = tmp_path_factory.mktemp("cat") / "image.tar"
    images.write_busybox_archive(archive, "localhost/cat:test", ["cat"])
    node.import_image(archive)
    return "localhost/cat:test"


@pytest.fixture(scope="module")
def mpi_image_with_pip(node, mpi_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pip")
    with tarfile.open(folder / "pip.tar", "w") as layer:
        layer.add(Path(importlib.util.find_spec("pip").origin).parent, "usr/lib/python3/dist-packages/pip")
    name = "localhost/open-mpi-with-pip:test"
    layers = [images.mpi_layer(), folder / "pip.tar"]
    images.write_archive(folder / "image.tar", name, layers, path=images.DEBIAN_PATH, command=["sh"])
    node.import_image(folder / "image.tar")
    (folder / "image.tar").unlink()
    return name


@pytest.mark.usefixtures("restricted")
def test_any_image_gets_the_folder_and_a_second_run_gets_the_edit(
    engineer, image_with_only_cat, operator_image
):
    engineer.write({"nötes/a $(HOSTNAME) $$.txt": "first\n", ".env": "TOKEN=hunter2-hunter2\r\n"})
    first = engineer.slipway(
        "run", "--cluster", "--image", image_with_only_cat, "--", "cat", "nötes/a $(HOSTNAME) $$.txt"
    )
    assert "] first\n" in first.stdout
    before = engineer.secrets()

    program = """
import os, pathlib, sys
pathlib.Path("nötes/new").write_text("")
pathlib.Path.home().joinpath("cache").mkdir()
print(sys.argv[1:], os.environ["TOKEN"] == "hunter2-" + "hunter2", os.environ["A"], sorted(os.listdir()))
"""
    engineer.write({"main.py": program})
    flags = ["--cluster", "--image", operator_image, "--env-file", ".env", "-e", "A=$(TOKEN)"]
    second = engineer.slipway("run", *flags, "--", "python", "main.py", "a 'b'", "$(A) $$")
    assert """] ["a 'b'", '$(A) $$'] True $(TOKEN) ['.slipway', 'main.py', 'nötes']\n""" in second.stdout
    assert "TrainJob my-project" in re.search("delet.*", second.stderr)[0]
    assert "hunter2" not in engineer.project.kubectl("get", "trainjobs,pods,events", "-o=json").stdout
    (pod,) = engineer.project.cluster.get("pods", "-n", engineer.project.namespace)["items"]
    assert "initContainers" not in pod["spec"]

    eventually(lambda: not set(before) & set(engineer.secrets()), 90, what="the first archive to go")
    assert len(engineer.secrets()) == 2


@pytest.mark.usefixtures("restricted")
def test_a_project_trains_here_and_there_survives_a_kill_and_is_brought_home_and_served(
    engineer, project, node, provide_volume, pytorch_image
):
    as_submitted = small_project.write(engineer.folder)
    flags = ["--nodes", "2", "--retries", "1", "--mount", "results:out"]
    here = engineer.slipway("run", *flags, "--", "torchrun", "train.py")
    assert (here.stdout.count(as_submitted), "rank 0 says that grass is green" in here.stdout) == (2, True)
    assert (engineer.folder / "out/model/model.safetensors").is_file()

    claim = node.folder / project.namespace
    claim.mkdir()
    claim.chmod(0o777)
    provide_volume("results", claim)
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    project.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "results"}, "spec": size}
    )
    engineer.slipway(
        "run", *flags, "--cluster", "--detach", "--", "torchrun", "train.py", "--wait-to-be-killed"
    )
    eventually(
        lambda: engineer.slipway("logs", "my-project").stdout.count(as_submitted) == 2, 180, interval=2
    )
    engineer.write({"lib/__init__.py": "VERSION = 'a later edit'"})
    project.kubectl("delete", "pod", "my-project-node-0-1", "--grace-period=1", "--wait=false")
    engineer.slipway("wait", "my-project")
    there = engineer.slipway("logs", "my-project").stdout
    assert there.count(f"attempt 1 {as_submitted}") == 2, there
    assert "rank 0 says that grass is green" in there

    engineer.slipway("cp", "my-project:out/model", "home")
    weights = "model/model.safetensors"
    assert (engineer.folder / "home" / weights).read_bytes() == (claim / weights).read_bytes()
    engineer.slipway("serve", "home/model", "--name", "facts", "--detach")
    try:
        engineer.slipway("wait", "--local", "facts")
        answer = engineer.slipway("chat", "--local", "--temperature=0", "facts", "grass is")
    finally:
        engineer.slipway("stop", "--local", "facts")
    assert answer.stdout.strip() == "green"


@pytest.mark.slow
@pytest.mark.usefixtures("restricted")
def test_a_large_folder_goes_through_a_bucket_and_its_requirements_are_installed(
    engineer, node_minio, operator_image
):
    noise = random.Random(0).randbytes(20_000_000)
    engineer.write({"big.bin": noise, "requirements.txt": "--no-index\n--find-links wheels\nmeasure\n"})
    source = (
        "import hashlib\ndef main():\n    print(hashlib.sha256(open('big.bin', 'rb').read()).hexdigest())\n"
    )
    write_wheel(engineer.folder / "wheels", "measure", source)
    flags = ["run", "--cluster", "--image", operator_image, "--pip", "requirements.txt"]
    refused = engineer.slipway(*flags, "--", "measure", check=False)
    assert (refused.returncode, "big.bin" in refused.stderr, engineer.secrets()) == (2, True, [])

    stage = ["--stage", f"s3://{node_minio.bucket}/{engineer.project.namespace}"]
    by_link = engineer.slipway(*flags, *stage, "--", "measure", env=node_minio.env)
    assert f"] {hashlib.sha256(noise).hexdigest()}\n" in by_link.stdout
    stored = engineer.project.kubectl("get", "trainjobs,pods,events", "-o=json").stdout
    assert "Signature" not in stored + by_link.stdout + by_link.stderr

    # Once the link is of no use, a pod reads the bucket with the job's own keys.
    engineer.write({"s3.env": "".join(f"{name}={value}\n" for name, value in node_minio.env.items())})
    flags = ["run", "--cluster", "--image", operator_image, "--env-file", "s3.env", "--name", "later", *stage]
    job = engineer.slipway("render", *flags[2:], "--", "wc", "-c", "big.bin").stdout
    again = engineer.slipway(*flags, "--detach", "--", "true")
    assert "the bucket has this folder already" in again.stderr
    engineer.slipway("wait", "later")
    (link,) = (name for name in engineer.secrets() if name.endswith("-link"))
    engineer.project.kubectl(
        "patch", link, "-p", f'{{"stringData": {{"link": "{node_minio.endpoint}/expired/x"}}}}'
    )
    (keys,) = (name.partition("/")[2] for name in engineer.secrets() if "-env-" in name)
    manifest = yaml.safe_load(re.sub(r"slipway-env-\w+", keys, job))
    manifest["metadata"]["name"] = "by-keys"
    by_keys = engineer.slipway("run", "--cluster", "-", input=yaml.safe_dump(manifest))
    assert "The signed link does not work" in by_keys.stdout
    assert "] 20000000 big.bin\n" in by_keys.stdout


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_every_mpi_rank_gets_the_folder_the_variables_and_the_requirements(
    engineer, mpi_image_with_pip, version
):
    manifest = yaml.safe_load((CHECKOUT / "examples/mpi-pi.yaml").read_text())
    roles = manifest["spec"]["mpiReplicaSpecs"]
    roles["Launcher"]["template"]["spec"]["containers"][0].pop("args", None)
    if version == "v1":
        grant(engineer.project, "exec")
        worker = roles["Worker"]["template"]["spec"]["containers"][0]
        del worker["command"], worker["readinessProbe"]
    program = """
import os, socket, greeting
os.write(1, f"{socket.gethostname().split('.')[0]} {greeting.WORD} {os.environ['WHO']}\\n".encode())
"""
    engineer.write(
        {
            "job.yaml": yaml.safe_dump(manifest | {"apiVersion": f"kubeflow.org/{version}"}),
            "rank.py": program,
            "requirements.txt": "--no-index\n--find-links wheels\ngreeting\n",
        }
    )
    write_wheel(engineer.folder / "wheels", "greeting", "WORD = 'hello'")
    command = "mpirun --allow-run-as-root --bind-to none python rank.py"
    flags = ["--workdir", ".", "--pip", "requirements.txt", "-e", "WHO=world", "--command", command]
    said = engineer.slipway("run", "job.yaml", "--cluster", "--image", mpi_image_with_pip, *flags).stdout
    assert [said.count(f"pi-worker-{number} hello world") for number in range(2)] == [2, 2], said
