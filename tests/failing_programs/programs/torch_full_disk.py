"""The master's checkpoint does not fit on its disk.

report: https://github.com/h2oai/h2o-llmstudio/issues/214
replica: master-0
error: 'RuntimeError: '
advice: disk
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(50):
    dist.all_reduce(torch.ones(1))
    print(f"step {step}", flush=True)
    if (step, dist.get_rank()) == (3, 0):
        torch.save(torch.ones(100_000), "/dev/full")
