"""Native code crashes in one rank, which writes nothing.

report: https://github.com/NVIDIA/Megatron-LM/issues/1880
command: torchrun --nproc-per-node=2 PROGRAM
replica: master-0
error: was killed by SIGSEGV
in_the_log: SIGSEGV
"""

import ctypes

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(50):
    dist.all_reduce(torch.ones(1))
    print(f"step {step}", flush=True)
    if (step, dist.get_rank()) == (3, 1):
        ctypes.string_at(0)
