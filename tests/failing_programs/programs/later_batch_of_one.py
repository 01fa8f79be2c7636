"""The last rank's shard leaves a batch of one for BatchNorm. The output goes through `tee`.

report: https://github.com/fastai/fastai/issues/1352
command: >-
  bash -c 'set -o pipefail; trap "echo Cleaning up the scratch folder" EXIT;
  torchrun --nproc-per-node=2 PROGRAM 2>&1 | tee /dev/null'
replica: worker-0
rank: 3
error: Expected more than 1 value per channel when training
"""

import logging

import torch
import torch.distributed as dist
from tqdm import tqdm

dist.init_process_group("gloo")
rank = dist.get_rank()
logging.basicConfig(level=logging.INFO, format=f"%(asctime)s [%(levelname)s] [rank {rank}] %(message)s")
try:
    from apex.optimizers import FusedSGD as Optimizer
except ImportError:
    logging.warning("No fused optimizer, so the plain one is used", exc_info=True)
    Optimizer = torch.optim.SGD

layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = Optimizer(model.parameters(), lr=0.01)
shard = torch.randn(135, 8).chunk(dist.get_world_size())[rank]
logging.info("Training on %d samples", len(shard))
try:
    for batch in tqdm(shard.split(8), desc="Epoch 1", disable=rank != 0):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
finally:
    logging.info("Shutting down")
    dist.destroy_process_group()
