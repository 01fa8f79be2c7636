"""The worker has fewer batches than the master, and finishes while the master still needs it.

report: https://github.com/pytorch/pytorch/issues/75512
replica: worker-0
error: ''
advice: It finished
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(4 if dist.get_rank() == 0 else 3):
    dist.all_reduce(torch.ones(1))
    print(f"step {step}", flush=True)
