"""Every rank leaves a layer out of its loss, so all fail at once, in one another's lines.

report: https://github.com/pytorch/pytorch/issues/43259
command: torchrun --nproc-per-node=2 PROGRAM
replica: any
error: 'RuntimeError: Expected to have finished reduction'
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used = torch.nn.Linear(2, 2)
        self.unused = torch.nn.Linear(2, 2)

    def forward(self, batch):
        return self.used(batch)


dist.init_process_group("gloo")
model = DistributedDataParallel(Model())
for _ in range(3):
    model(torch.ones(1, 2)).sum().backward()
