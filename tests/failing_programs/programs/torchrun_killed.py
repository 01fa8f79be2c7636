"""One rank gets SIGKILL, as from a kernel that is out of memory.

report: https://github.com/ZhehengJiangLancaster/AMVUR/issues/2
command: torchrun --nproc-per-node=2 PROGRAM
replica: worker-0
error: was killed by SIGKILL
in_the_log: SIGKILL
advice: memory
"""

import os
import signal

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(50):
    dist.all_reduce(torch.ones(1))
    print(f"step {step}", flush=True)
    if (step, dist.get_rank()) == (3, 2):
        os.kill(os.getpid(), signal.SIGKILL)
