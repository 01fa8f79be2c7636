"""Every job of the corpus starts, given a stand-in under its image's name, or is refused with the reason."""

import tarfile

import pytest
import yaml

from tests.harness import corpus, images
from tests.harness.commands import run
from tests.local.containers.desk import add_file, read_until

pytestmark = pytest.mark.slow

JOBS = {
    f"{file.parent.name}/{file.name}": file
    for file in (*corpus.job_files(), *corpus.corpus_files("trainjob"))
}
# The runtimes that a cluster's administrator would have installed for these jobs.
RUNTIMES = {
    "trainjob/flux-lammps.yaml": "clustertrainingruntime/flux.yaml",
    "trainjob/namespaced-runtime-ref.yaml": "trainingruntime/pytorch-team.yaml",
}
REFUSED = {
    "trainjob/flux-lammps.yaml": "Slipway does not run Flux",
    "trainjob/suspended.yaml": "so it would never start here",
    "trainjob/runtime-patches.yaml": "pytorch-distributed-gpu",
}
PROGRAMS = ("python", "python3", "torchrun", "mpirun", "horovodrun", "sshd", "sleep", "entry-point")
# One job's launcher waits until its workers listen on this port.
STAND_IN = "#!/bin/sh\necho stand-in started\nexec /bin/httpd -f -p 2222\n"


@pytest.fixture(scope="module")
def stand_in(user_of, engine_machine):
    layer = engine_machine.folder / "stand-in.layer"
    with tarfile.open(layer, "w") as contents:
        for program in PROGRAMS:
            add_file(contents, f"usr/sbin/{program}", STAND_IN, 0o755)
    user = user_of("podman")
    layers = [engine_machine.folder / "busybox.layer", layer]
    archive = engine_machine.folder / "stand-in.tar"
    images.write_archive(
        archive, "stand-in:1", layers, path="/usr/sbin:/bin", command=[], Entrypoint=["entry-point"]
    )
    user.load(archive)
    return "stand-in:1"


@pytest.mark.parametrize("name", JOBS)
def test_a_job_starts_or_is_refused(desk, stand_in, name):
    files = [JOBS[name]]
    if name in RUNTIMES:
        files.append(corpus.CORPUS / RUNTIMES[name])
    if name in REFUSED:
        result = desk.slipway("run", "--containers", *files)
        assert (result.returncode, REFUSED[name] in result.stderr) == (2, True), result.stderr
        return
    rendered = yaml.safe_load_all(run("slipway", "render", *files).stdout)
    pods = [manifest for manifest in rendered if manifest["kind"] == "Pod"]
    assert pods
    desk.user.run("podman", "tag", stand_in, *{pod["spec"]["containers"][0]["image"] for pod in pods})
    running = desk.user.start("slipway", "run", "--containers", *files, cwd=desk.path)
    desk.started.append(running)
    output = read_until(running, *(f"[{pod['metadata']['name']}] stand-in started" for pod in pods))
    assert "pulling" not in output
