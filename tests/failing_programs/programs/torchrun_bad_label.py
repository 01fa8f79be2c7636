"""A bad label on the last of four ranks, two to a node.

report: https://github.com/milesial/Pytorch-UNet/issues/291
command: torchrun --nproc-per-node=2 PROGRAM
replica: worker-0
error: 'IndexError: Target 17 is out of bounds.'
rank: 3
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(4, 3))
for step in range(50):
    labels = torch.tensor([0, 17 if (step, dist.get_rank()) == (3, 3) else 1])
    loss = torch.nn.functional.cross_entropy(model(torch.randn(2, 4)), labels)
    loss.backward()
    print(f"step {step} loss {loss:.3f}", flush=True)
