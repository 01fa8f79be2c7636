"""Learns to tell three wines apart, on as many ranks as torchrun finds."""

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

STEPS = 60
HELD_OUT = 46

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.set_num_threads(1)  # The model is too small to gain from more.
torch.manual_seed(0)  # Every rank must draw the same split.

table = torch.from_numpy(np.loadtxt("wine.csv", delimiter=",", dtype=np.float32))
table = table[torch.randperm(len(table))]
features, labels = table[:, :-1], table[:, -1].long()
features = (features - features[HELD_OUT:].mean(0)) / features[HELD_OUT:].std(0)
mine = slice(HELD_OUT + rank, None, world)

# When a worker joins or leaves, torchrun starts this program again. A longer job would load a checkpoint.
network = nn.Linear(13, 3)
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
for step in range(1, STEPS + 1):
    loss = nn.functional.cross_entropy(model(features[mine]), labels[mine])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"rank {rank} of {world}: step {step}/{STEPS}, loss {loss.item():.4f}")

if rank == 0:
    accuracy = (network(features[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).float().mean()
    print(f"held-out accuracy: {accuracy:.3f}")
dist.barrier()
dist.destroy_process_group()
