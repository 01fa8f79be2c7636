"""One rank prints that its loss is not a number, and exits with no traceback.

report: https://github.com/Intellindust-AI-Lab/DEIM/issues/96
command: torchrun --nproc-per-node=2 PROGRAM
replica: worker-0
error: Loss is nan, stopping training
"""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(50):
    dist.all_reduce(torch.ones(1))
    print(f"step {step}", flush=True)
    if (step, dist.get_rank()) == (3, 3):
        print("Loss is nan, stopping training")
        sys.exit(1)
