"""Fits a small network, saves checkpoints as it goes, and resumes from the last one after a restart."""

import hashlib
import os
import sys
import time

import torch
import torch.distributed as dist

STEPS, checkpoint = 60, sys.argv[1]
attempt = int(os.environ["SLIPWAY_ATTEMPT"])
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
first = 0
if attempt > 0 and os.path.exists(checkpoint):
    first, weights = torch.load(checkpoint)
    model.load_state_dict(weights)
print(f"attempt {attempt}: process {os.getpid()} starts at step {first}")

for step in range(first, STEPS):
    # Each batch depends only on the step and the rank, so a step that is repeated gives the same result.
    x = torch.rand(64, 1, generator=torch.Generator().manual_seed(step * world + rank)) * 4 - 2
    loss = torch.nn.functional.mse_loss(model(x), x.sin())
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    for weight, gradient in zip(model.parameters(), gradients, strict=True):
        dist.all_reduce(gradient)
        weight.data -= 0.05 * gradient / world
    if rank == 0 and (step + 1) % 10 == 0:
        torch.save((step + 1, model.state_dict()), f"{checkpoint}.new")
        os.replace(f"{checkpoint}.new", checkpoint)
        print(f"checkpoint at step {step + 1}, loss {loss.item():.4f}")
    time.sleep(0.05)  # Leaves you time to kill a rank.

if rank == 0:
    weights = repr([weight.tolist() for weight in model.parameters()])
    print("weights:", hashlib.sha256(weights.encode()).hexdigest()[:16])
dist.barrier()
dist.destroy_process_group()
