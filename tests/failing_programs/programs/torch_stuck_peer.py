"""The worker's data never comes, and the master's collective times out.

report: https://github.com/facebookresearch/detectron2/issues/5121
replica: worker-0
error: Timed out waiting 6000ms
silent: true
"""

import datetime
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=6))
for step in range(10):
    if (step, dist.get_rank()) == (2, 1):
        time.sleep(600)
    dist.all_reduce(torch.ones(1), group=group)
    print(f"step {step}", flush=True)
