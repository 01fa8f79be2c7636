"""Native code crashes in a process that has Python's fault handler on.

report: https://github.com/pytorch/pytorch/issues/61839
command: python -X faulthandler PROGRAM
replica: worker-0
error: 'Fatal Python error: Segmentation fault'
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
