"""One rank asks for more memory than any machine has.

report: https://github.com/mxfold/mxfold2/issues/20
replica: worker-0
error: 'DefaultCPUAllocator: can''t allocate memory'
advice: memory limit
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(50):
    dist.all_reduce(torch.ones(1))
    print(f"step {step}", flush=True)
    if (step, dist.get_rank()) == (3, 1):
        torch.empty(10**15)
