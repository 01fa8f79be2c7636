"""GPUs are shared out from the caller's variables. No program here opens one."""

import os
import re

from tests.builders import job, role

SHOW = 'echo "$HOSTNAME has $CUDA_VISIBLE_DEVICES for $PET_NPROC_PER_NODE."'
ALL_HAVE_STARTED = "touch $HOSTNAME.up; until [ $(ls *.up | wc -l) -ge {} ]; do sleep 0.05; done"


def asking(gpus, script, replicas=1, policy=None):
    return role(replicas, policy, script=script, resources={"limits": {"nvidia.com/gpu": gpus}})


def run(folder, devices, *jobs):
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_VISIBLE_DEVICES")}
    result = folder.run(*jobs, env=inherited | {"CUDA_VISIBLE_DEVICES": devices})
    assert result.returncode == 0, result.stdout + result.stderr
    return re.findall(r"(\S+) has (\S*) for (\S+)\.", result.stdout), result.stderr


def test_the_jobs_of_a_run_get_different_gpus_and_one_that_asks_for_none_sees_all(folder):
    script = f"{SHOW}; {ALL_HAVE_STARTED.format(4)}"
    pair = job(name="a", Master=asking(2, script), Worker=asking(2, script), spec={"nprocPerNode": "gpu"})
    others = [job(name="b", Master=asking(1, script)), job(name="c", Master=role(script=script))]
    lines, notes = run(folder, "7,5,3,GPU-8f,1", pair, *others)
    seen = {pod: devices for pod, devices, _ in lines}
    assert seen.pop("c-master-0") == "7,5,3,GPU-8f,1"
    assert sorted(",".join(seen.values()).split(",")) == ["1", "3", "5", "7", "GPU-8f"]
    assert {pod: count for pod, _, count in lines} == {
        "a-master-0": "2",
        "a-worker-0": "2",
        "b-master-0": "1",
        "c-master-0": "1",
    }
    assert "NCCL" not in notes


def test_a_replica_that_is_replaced_gives_its_gpu_back(folder):
    master = asking(1, f"{SHOW}; until [ -e again ]; do sleep 0.05; done")
    worker = asking(1, f"{SHOW}; [ -e once ] || {{ touch once; exit 130; }}; touch again", policy="ExitCode")
    lines, notes = run(folder, "0,1", job(Master=master, Worker=worker))
    assert sorted(line[:2] for line in lines) == [("job-master-0", "0"), *[("job-worker-0", "1")] * 2]
    assert "NCCL" not in notes


def test_with_too_few_gpus_replicas_share_and_with_none_they_use_the_cpu(folder):
    script = f"{SHOW}; {ALL_HAVE_STARTED.format(2)}"
    greedy = job(Master=asking(3, script), Worker=asking(3, script))
    lines, notes = run(folder, "0,1", greedy)
    assert [line[1:] for line in lines] == [("0,1", "2")] * 2
    assert notes.count("NCCL refuses two ranks on one GPU") == 1

    lines, notes = run(folder, "", job(Master=asking(3, SHOW), spec={"nprocPerNode": "gpu"}))
    assert lines == [("job-master-0", "", "3")]
    assert notes.count("running on the CPU") == 1
