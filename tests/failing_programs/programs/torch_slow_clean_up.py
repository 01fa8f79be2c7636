"""The culprit leaves its group and tidies up first, so its peer fails seconds before it does.

report: https://github.com/ai2cm/ace/pull/850
replica: worker-0
error: 'FloatingPointError: loss is NaN at step 3'
rank: 1
"""

import atexit
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
if dist.get_rank() == 1:
    atexit.register(time.sleep, 5)
try:
    for step in range(50):
        dist.all_reduce(torch.ones(1))
        if (step, dist.get_rank()) == (3, 1):
            raise FloatingPointError("loss is NaN at step 3")
finally:
    dist.destroy_process_group()
