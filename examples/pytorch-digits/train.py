"""Trains one network on every rank to read handwritten digits, and tests it on digits that no rank saw."""

import argparse

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

EPOCHS = 15
BATCH = 32
HELD_OUT = 357

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.005)
options = parser.parse_args()

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.set_num_threads(1)  # The network is too small to gain from more.
torch.manual_seed(0)  # Every rank must draw the same split and the same shuffles.

table = torch.from_numpy(np.loadtxt("digits.csv", delimiter=",", dtype=np.float32))
table = table[torch.randperm(len(table))]
images, labels = table[:, :64].reshape(-1, 1, 8, 8) / 16, table[:, 64].long()
test_images, test_labels = images[:HELD_OUT], labels[:HELD_OUT]
images, labels = images[HELD_OUT:], labels[HELD_OUT:]
share = len(images) // world
print(f"rank {rank} of {world}: {share} of {len(images)} training images in each epoch")

network = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(16 * 4 * 4, 64),
    nn.ReLU(),
    nn.Linear(64, 10),
)
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)

for epoch in range(1, EPOCHS + 1):
    losses = []
    for batch in torch.randperm(len(images))[rank * share : (rank + 1) * share].split(BATCH):
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()  # Averages the gradients of all ranks.
        optimizer.step()
        losses.append(loss.item())
    if epoch % 3 == 0:
        print(f"rank {rank}: epoch {epoch}/{EPOCHS}, loss {np.mean(losses):.4f}")

dist.barrier()
if rank == 0:
    accuracy = (network(test_images).argmax(1) == test_labels).float().mean()
    print(f"held-out accuracy: {accuracy:.3f}")
dist.destroy_process_group()
