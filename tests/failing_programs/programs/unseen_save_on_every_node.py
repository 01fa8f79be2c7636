"""Only rank 0 makes the checkpoints' folder. Each rank wraps its error, and the guilty one ends last.

report: https://github.com/EvolvingLMMs-Lab/lmms-engine/issues/93
replica: worker-0
error: Parent directory
"""

import logging
import tempfile
import time
from pathlib import Path

import torch
from torch import distributed


class CheckpointError(Exception):
    pass


def save(model, folder, step):
    try:
        if distributed.get_rank() == 0:
            folder.mkdir()
        torch.save(model.state_dict(), folder / f"shard-{distributed.get_rank()}.pt")
        distributed.barrier()
    except RuntimeError as error:
        raise CheckpointError(f"could not save step {step}") from error


logging.basicConfig(level=logging.INFO, format="%(asctime)s | %(levelname)-8s | %(message)s")
distributed.init_process_group("gloo")
model = torch.nn.Linear(4, 1)
unsent_metrics = distributed.get_rank()
try:
    with tempfile.TemporaryDirectory() as disk:
        for step in range(1, 4):
            loss = model(torch.randn(8, 4)).square().mean().detach()
            distributed.all_reduce(loss)
            logging.info("step %d loss %.3f", step, loss)
        save(model, Path(disk, "checkpoints"), step)
except CheckpointError:
    logging.exception("Training failed")
    raise SystemExit(1) from None
finally:
    distributed.destroy_process_group()
    logging.info("Sending the last metrics")
    time.sleep(unsent_metrics)
