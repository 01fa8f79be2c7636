"""Every rank resumes from a checkpoint that was saved without DistributedDataParallel's prefix.

report: https://github.com/pytorch/pytorch/issues/3805
replica: any
error: Missing key(s) in state_dict
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = torch.nn.Linear(2, 2)
DistributedDataParallel(model).load_state_dict(model.state_dict())
