"""Rank 0 validates alone, behind a progress bar, for longer than its peers wait at the barrier.

report: https://github.com/huggingface/accelerate/issues/223
replicas: 3
replica: master-0
silent: true
error: Timed out waiting
"""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from tqdm import trange

dist.init_process_group("gloo")
group = dist.new_group(timeout=timedelta(seconds=6))
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for epoch in range(2):
    for _ in range(5):
        loss = model(torch.randn(8, 4)).square().mean()
        loss.backward()
    print(f"[rank {rank}] epoch {epoch}: loss {loss.item():.3f}", flush=True)
    if rank == 0:
        with torch.no_grad():
            for _ in trange(300, desc="Validating"):
                model.module(torch.randn(8, 4))
                time.sleep(0.4)
    dist.barrier(group)
