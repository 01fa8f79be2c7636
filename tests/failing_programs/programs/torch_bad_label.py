"""One rank's shard has a label that the model has no class for.

report: https://github.com/pytorch/pytorch/issues/50259
replicas: 3
replica: worker-1
error: 'IndexError: Target 17 is out of bounds.'
rank: 2
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(4, 3))
for step in range(50):
    labels = torch.tensor([0, 17 if (step, dist.get_rank()) == (3, 2) else 1])
    loss = torch.nn.functional.cross_entropy(model(torch.randn(2, 4)), labels)
    loss.backward()
    print(f"step {step} loss {loss:.3f}", flush=True)
