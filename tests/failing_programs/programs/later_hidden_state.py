"""A recurrent state is never detached. The program logs the message alone, saves its weights and exits.

report: https://github.com/MorvanZhou/PyTorch-Tutorial/issues/57
replica: any
error: Trying to backward through the graph a second time
"""

import logging
import sys
import tempfile

import torch
import torch.distributed as dist

logging.basicConfig(level=logging.INFO, format="%(asctime)s - %(name)s - %(levelname)s - %(message)s")
log = logging.getLogger("train")
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.GRU(4, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
state = None
try:
    for step in range(10):
        output, state = model(torch.randn(5, 2, 4), state)
        loss = output.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.info("step %d, mean squared error: %.4f", step, loss.item())
except Exception as error:
    log.error("Training failed: %s", error)
    with tempfile.TemporaryFile() as file:
        torch.save(model.state_dict(), file)
    log.info("Saved an emergency checkpoint")
    sys.exit(1)
finally:
    dist.destroy_process_group()
