"""The job of bench/recovery.py: DDP over gloo, with a checkpoint. Rank 0 writes a line at each step."""

import json
import signal
import sys
import time
from pathlib import Path

# Before PyTorch is imported, which takes seconds.
BEGAN = time.monotonic()
STEPS_PER_CHECKPOINT = 3


def train(folder: Path) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    all_began = torch.tensor(BEGAN, dtype=torch.float64)
    dist.all_reduce(all_began, dist.ReduceOp.MAX)
    model = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    checkpoint = folder / "checkpoint.pt"
    step = 0
    if checkpoint.exists():
        step, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.05)

    def sum_of_weights() -> float:
        return sum(weight.sum().item() for weight in model.parameters())

    while True:
        before = sum_of_weights()
        x = torch.rand(64, 1) * 4 - 2
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(parallel(x), x.sin()).backward()
        optimizer.step()
        step += 1
        if rank == 0:
            line = {
                "number": step,
                "time": time.monotonic(),
                "processes_began": all_began.item(),
                "ranks": dist.get_world_size(),
                "weights_before": before,
                "weights_after": sum_of_weights(),
            }
            with (folder / "steps").open("a") as steps:
                steps.write(json.dumps(line) + "\n")
            if step % STEPS_PER_CHECKPOINT == 0:
                torch.save((step, model.state_dict()), folder / "next.pt")
                (folder / "next.pt").replace(checkpoint)
        time.sleep(0.1)


if __name__ == "__main__":
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    train(Path(sys.argv[1]))
