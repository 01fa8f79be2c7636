"""Both ranks log a traceback and go on. Later the worker exits without a word.

replica: worker-0
error: ''
"""

import os
import traceback

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(50):
    dist.all_reduce(torch.ones(1))
    if step == 1:
        try:
            int("n/a")
        except ValueError:
            traceback.print_exc()
    print(f"step {step}", flush=True)
    if (step, dist.get_rank()) == (3, 1):
        os._exit(1)
