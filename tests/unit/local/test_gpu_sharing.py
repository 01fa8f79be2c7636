from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.kube.gpus import AMD, NVIDIA
from slipway.local.gpu_pool import Gpu, GpuPool, amd_gpus, nvidia_gpus, pool_from
from slipway.local.gpus import NO_GPUS, GpuGrant, GpuLender
from slipway.planning.kind import Template
from slipway.training.mpi.launching import idling

CUDA = "CUDA_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"

TWO = nvidia_gpus("GPU 0: NVIDIA L4 (UUID: GPU-aa-11)\nGPU 1: NVIDIA L4 (UUID: GPU-bb-22)\n")
SLICED = nvidia_gpus(
    "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa-11)\n"
    "  MIG 3g.20gb     Device  0: (UUID: MIG-cc-33)\n"
    "  MIG 3g.20gb     Device  1: (UUID: MIG-dd-44)\n"
    "GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb-22)\n"
)
BROKEN = nvidia_gpus("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n")
THREE = [Gpu(str(number), f"card{number}", f"GPU-{number}f", 44) for number in range(3)]

# The caller's variables, the machine's GPUs of each vendor, and the pool as NAME=DEVICE.
POOLS = {
    "the machine's": ({}, TWO, [], "0=0 1=1"),
    "none": ({}, BROKEN, [], ""),
    "the caller's, in order": ({CUDA: "1,0"}, TWO, [], "1=1 0=0"),
    "believed without a driver": ({CUDA: "4,GPU-ee"}, [], [], "4=4 GPU-ee=GPU-ee"),
    "an empty variable hides all": ({CUDA: ""}, TWO, [], ""),
    "so does a word": ({CUDA: "NoDevFiles"}, TWO, [], ""),
    "-1 ends the list": ({CUDA: "1,-1,0"}, TWO, [], "1=1"),
    "stray spaces and commas": ({CUDA: " 0, 1,"}, TWO, [], "0=0 1=1"),
    "one GPU named twice": ({CUDA: "1,GPU-bb-22,1"}, TWO, [], "1=1"),
    "the beginning of a UUID": ({CUDA: "GPU-bb"}, TWO, [], "GPU-bb=1"),
    "slices stand for their GPU": ({}, SLICED, [], "GPU-bb-22=1 MIG-cc-33=0:0 MIG-dd-44=0:1"),
    "a slice by name": ({CUDA: "MIG-dd-44"}, SLICED, [], "MIG-dd-44=0:1"),
    "NVIDIA's before AMD's": ({ROCR: "0"}, TWO, THREE, "0=0 1=1"),
    "AMD's": ({}, [], THREE, "0=card0 1=card1 2=card2"),
    "ROCm renumbers": ({ROCR: "2,GPU-1f"}, [], THREE, "0=card2 1=card1"),
    "HIP chooses among ROCm's": ({ROCR: "2,0", HIP: "1"}, [], THREE, "1=card0"),
    "so does CUDA's variable": ({ROCR: "1,2", CUDA: "1"}, [], THREE, "1=card2"),
    "HIP's outranks CUDA's": ({HIP: "2", CUDA: "0"}, [], THREE, "2=card2"),
    "an empty HIP": ({HIP: ""}, [], THREE, ""),
    "an empty ROCR": ({ROCR: "", HIP: "0"}, [], THREE, ""),
}


@pytest.mark.parametrize(("environment", "nvidia", "amd", "expected"), POOLS.values(), ids=POOLS)
def test_the_pool(environment, nvidia, amd, expected):
    pool = pool_from(environment, nvidia, amd)
    assert " ".join(f"{gpu.name}={gpu.device}" for gpu in pool.gpus) == expected
    assert pool.vendor == (AMD if amd and not nvidia else NVIDIA)


def test_amds_gpus_are_those_nodes_that_compute_and_can_be_opened(tmp_path):
    (tmp_path / "dev/dri").mkdir(parents=True)
    for node, units, minor in [(0, 0, 0), (2, 416, 128), (3, 416, 129), (10, 416, 130)]:
        folder = tmp_path / f"sys/class/kfd/kfd/topology/nodes/{node}"
        folder.mkdir(parents=True)
        (folder / "properties").write_text(
            f"simd_count {units}\ndrm_render_minor {minor}\nunique_id {node}\n"
        )
        if node != 3:
            (tmp_path / f"dev/dri/renderD{minor}").touch()
    assert [(gpu.name, gpu.device, gpu.uuid) for gpu in amd_gpus(tmp_path)] == [
        ("0", "/dev/dri/renderD128", "GPU-0000000000000002"),
        ("1", "/dev/dri/renderD130", "GPU-000000000000000a"),
    ]


def container(name, gpus, **fields):
    return {"name": name, "resources": {"limits": {"nvidia.com/gpu": gpus}}, **fields}


def pod(gpus):
    return {"containers": [container("main", gpus)]}


def lender_of(count):
    return GpuLender(lambda: GpuPool(NVIDIA, [Gpu(str(number), str(number)) for number in range(count)]))


def seen(lent, name="main"):
    return lent.of({"name": name}).variables({}).get(CUDA)


def test_replicas_get_different_gpus_and_then_share_in_turn():
    lender = lender_of(2)
    lent = [lender.lend(pod(1)) for _ in range(4)]
    assert [seen(each) for each in lent] == ["0", "1", "0", "1"]
    assert ["NCCL refuses" in "".join(each.notes) for each in lent] == [False, False, True, True]


def test_a_replica_that_asks_for_too_many_starts_a_process_for_each_that_it_gets():
    lent = lender_of(2).lend(pod(8))
    assert (seen(lent), lent.grants["main"].processes) == ("0,1", 2)
    assert lent.notes == ["a replica asks for 8 GPUs, but this machine shows 2; it gets no more than that"]


def test_with_no_gpus_a_replica_runs_as_it_is_with_a_note():
    lent = lender_of(0).lend(pod(2))
    assert (seen(lent), lent.grants["main"].processes, lent.notes) == (None, 2, [NO_GPUS])
    assert lent.grants["main"].engine_flags("podman") == []


def test_a_pod_that_asks_for_none_is_left_alone_and_wakes_no_driver():
    lent = GpuLender(lambda: pytest.fail("the GPUs were looked for")).lend(pod(0))
    assert (seen(lent), list(lent.notes)) == (None, [])


def test_containers_that_run_together_get_different_gpus_which_an_init_container_had_first():
    spec = {
        "initContainers": [container("init", 3), container("sidecar", 1, restartPolicy="Always")],
        "containers": [container("main", 2), container("plain", 0)],
    }
    lender = lender_of(4)
    lent = lender.lend(spec)
    assert [seen(lent, name) for name in ("init", "main", "sidecar", "plain")] == ["0,1,2", "0,1", "2", None]
    assert seen(lender.lend(pod(1))) == "3"


def test_mpirun_gets_the_gpus_of_the_workers_whose_ranks_it_starts():
    worker = idling({"spec": pod(1)}, "main")["spec"]
    templates = [Template(path=(), spec=worker, replicas=2, main_container="main")]
    lender = lender_of(4)
    assert seen(lender.lend(worker, templates)) is None
    assert seen(lender.lend(pod(1), templates)) == "0,1,2"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 8), st.lists(st.integers(-3, 4), max_size=20))
def test_no_gpu_is_shared_while_another_is_free(size, steps):
    """A positive step starts a pod with that many GPUs, and any other ends one."""
    lender = lender_of(size)
    running = []
    for step in steps:
        if step > 0:
            free = size - len({gpu for each in running for gpu in each.held})
            running.append(lender.lend(pod(step)))
            holders = Counter(gpu for each in running for gpu in each.held)
            assert len(set(seen(running[-1]).split(","))) == min(step, size)
            assert sum(holders[gpu] == 1 for gpu in running[-1].held) == min(step, free)
            assert bool(running[-1].notes) == (step > free)
        elif running:
            lender.take_back(running.pop(step % len(running)))


@pytest.mark.parametrize(("written", "expected"), [("1", "2"), ("1,0", "2,1"), ("0,1,2,3", "1,2"), ("", "")])
def test_a_containers_own_variable_counts_among_its_gpus(written, expected):
    assert GpuGrant(2, THREE[1:]).variables({CUDA: written}) == {CUDA: expected}
    assert GpuGrant(2, THREE[1:], AMD).variables({HIP: written}) == {HIP: expected, CUDA: expected}


FLAGS = {
    (NVIDIA, "podman"): "--device=nvidia.com/gpu=0 --device=nvidia.com/gpu=1 --security-opt=label=disable",
    (NVIDIA, "docker"): '--gpus="device=0,1"',
    (AMD, "podman"): "--device=/dev/kfd --device=card1 --device=card2 --group-add=keep-groups",
    (AMD, "docker"): "--device=/dev/kfd --device=card1 --device=card2 --group-add=44",
}


@pytest.mark.parametrize(("vendor", "engine"), FLAGS)
def test_an_engines_flags(vendor, engine):
    grant = GpuGrant(2, TWO if vendor == NVIDIA else THREE[1:], vendor)
    assert grant.engine_flags(engine) == FLAGS[vendor, engine].split()


@pytest.mark.parametrize(("own", "is_noted"), [("5", True), ("0", False), ("", False), ("-1", False)])
def test_a_variable_that_hides_a_containers_gpus_by_mistake_is_noted(own, is_noted):
    assert bool(GpuGrant(1, [Gpu("5", "5")]).notes({CUDA: own})) == is_noted
    assert GpuGrant(1).notes({CUDA: own}) == []
