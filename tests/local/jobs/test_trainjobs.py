import json
import os
import re

import pytest

from tests import examples
from tests.builders import job, replicated, role, train_job, training_runtime
from tests.local.jobs.more_frameworks import CASES

SUM = """
import os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
mine = torch.tensor([int(open(f"{sys.argv[1]}/part-{dist.get_rank()}.txt").read())])
dist.all_reduce(mine)
print("total", mine.item())
dist.destroy_process_group()
"""


def test_two_nodes_train_on_what_a_model_initializer_fetched(folder, minio, tmp_path):
    (source := tmp_path / "model").mkdir()
    for rank in range(2):
        (source / f"part-{rank}.txt").write_text(str(10**rank))
    train, runtime = examples.manifests("trainjob-finetune")
    (folder.path / "finetune.py").write_text(SUM)
    settings = [{"name": "ENDPOINT", "value": minio.env["AWS_ENDPOINT_URL"]}]
    model = {
        "storageUri": minio.upload_folder(source, "parts"),
        "env": settings,
        "secretRef": {"name": "keys"},
    }
    train["spec"]["initializer"]["model"] = model
    keys = {name: minio.env[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys}
    # As in Kubeflow's own runtimes, whose image has the program.
    fetcher = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]
    del fetcher["template"]["spec"]["template"]["spec"]["containers"][0]["command"]

    result = folder.run(train, runtime, secret)
    assert (result.returncode, result.stdout.count("total 11")) == (0, 2), result.stdout + result.stderr
    assert "[finetune-node-0-1] total 11" in folder.slipway("logs", "--local", "finetune").stdout


@pytest.mark.slow
def test_the_example_fine_tunes_a_real_model(folder, smollm_folder):
    train, runtime = examples.manifests("trainjob-finetune")
    train["spec"]["initializer"]["model"]["storageUri"] = f"file://{smollm_folder}"
    result = folder.run(train, runtime, flags=examples.workdir("trainjob-finetune"))
    assert result.returncode == 0, result.stdout + result.stderr
    losses = [float(each) for each in re.findall(r"node 1 of 2, step \d: loss ([\d.]+)", result.stdout)]
    assert losses[-1] < losses[0] / 2


def test_annotations_and_why_work_as_for_any_job(folder):
    script = """
        echo attempt $SLIPWAY_ATTEMPT
        [ "$PET_NODE_RANK" = 0 ] && touch said-$SLIPWAY_ATTEMPT && exec sleep 60
        until [ -e said-$SLIPWAY_ATTEMPT ]; do sleep 0.1; done
        exit 7
    """
    runtime = training_runtime(replicated(script=script, batch={"backoffLimit": 1}))
    first = job(name="first", Master=role(script="true"))
    annotations = {"slipway.dev/restart": "gang", "slipway.dev/after": "PyTorchJob/first"}
    result = folder.run(first, runtime, train_job(numNodes=2, annotations=annotations))
    assert (result.returncode, result.stdout.count("] attempt 1")) == (1, 2), result.stdout
    why = folder.slipway("why", "--local", "job").stdout
    assert (
        "TrainJob job is Failed: reached the backoff limit of 1; last, job-node-0-1 failed with exit code 7"
        in why
    )


def test_a_command_on_the_command_line_replaces_only_the_trainers(folder):
    jobs = replicated("fetch", "model-initializer", script="echo fetched"), replicated(script="exit 1")
    result = folder.run(training_runtime(*jobs), train_job(), flags=["--command", "echo trained"])
    assert (result.returncode, result.stdout.count("] fetched"), result.stdout.count("] trained")) == (
        0,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (train_job("torch-distributed"), "spec.trainer: its command: none is given"),
        (train_job("torch-distribute"), "did you mean 'torch-distributed'?"),
    ],
)
def test_one_that_cannot_run_here_is_refused_before_it_starts(folder, manifest, said):
    result = folder.run(manifest)
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr


def test_a_built_in_mpi_runtime_starts_a_rank_for_every_node(folder, open_mpi):
    program = "from mpi4py import MPI; print('total', MPI.COMM_WORLD.allreduce(10 ** MPI.COMM_WORLD.rank))"
    command = ["mpirun", "--allow-run-as-root", "--hostfile", "/etc/mpi/hostfile", "python", "-c", program]
    env = os.environ | {"PATH": f"{open_mpi}:{os.environ['PATH']}"}
    result = folder.run(train_job("deepspeed-distributed", numNodes=3, command=command), env=env)
    assert (result.returncode, result.stdout.count("111")) == (0, 3), result.stdout + result.stderr


def converted(folder, file):
    result = folder.slipway("convert", file, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["items"]


@pytest.mark.slow
def test_a_converted_pytorchjob_trains_to_the_same_result(folder):
    example = examples.EXAMPLES / "pytorch-digits"
    flags = examples.workdir("pytorch-digits")
    runs = folder.slipway("run", example, *flags), folder.run(*converted(folder, example), flags=flags)
    before, after = (sorted(re.findall(r"\] (.*(?:loss|accuracy).*)", each.stdout)) for each in runs)
    assert "TrainJob digits Succeeded" in runs[1].stdout
    assert before == after
    assert float(re.findall(r"held-out accuracy: ([\d.]+)", runs[0].stdout)[-1]) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensorflow-iris", "mpi-pi", "JAXJob", "XGBoostJob"])
def test_the_other_kinds_still_work_when_converted(folder, open_mpi, more_frameworks, name):
    if name in CASES:
        (folder.path / "train.py").write_text(CASES[name][0])
        folder.save(job(name, **CASES[name][1]))
    programs = {"mpi-pi": open_mpi} | dict.fromkeys(CASES, more_frameworks)
    env = os.environ | ({"PATH": f"{programs[name]}:{os.environ['PATH']}"} if name in programs else {})
    files = {"tensorflow-iris": examples.EXAMPLES / name, "mpi-pi": examples.EXAMPLES / "mpi-pi.yaml"}
    flags = examples.workdir(name) if name == "tensorflow-iris" else []
    result = folder.run(*converted(folder, files.get(name, "job.yaml")), flags=flags, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"total 111|accuracy: (0\.9|1)|pi is 3.14159265, from 4 ranks", result.stdout)


def test_a_request_for_a_clusters_cores_does_not_start_that_many_processes_here(folder):
    command = ["sh", "-c", "echo processes=$PET_NPROC_PER_NODE"]
    manifest = train_job(
        "torch-distributed", numNodes=2, command=command, resourcesPerNode={"requests": {"cpu": 512}}
    )
    assert folder.run(manifest).stdout.count("processes=1\n") == 2
