"""A last batch of one row fails in BatchNorm. Every record is a line of JSON, the traceback included.

report: https://github.com/fastai/fastai/issues/1352
replica: worker-0
error: Expected more than 1 value per channel
command: torchrun --nproc-per-node=2 PROGRAM
rank: 2
"""

import json
import logging
import os
import sys

import torch
from torch import distributed


class JsonFormatter(logging.Formatter):
    def format(self, record):
        fields = {"severity": record.levelname, "rank": os.environ["RANK"], "message": record.getMessage()}
        if record.exc_info:
            fields["exc_info"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def train():
    distributed.init_process_group("gloo")
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    rows = torch.randn(9 if distributed.get_rank() == 2 else 10, 4)
    for step, batch in enumerate(rows.split(4)):
        loss = model(batch).square().mean().detach()
        distributed.all_reduce(loss)
        logging.info("step %d loss %.3f", step, loss)


handler = logging.StreamHandler(sys.stdout)
handler.setFormatter(JsonFormatter())
logging.basicConfig(level=logging.INFO, handlers=[handler])
try:
    train()
except Exception:
    logging.exception("unhandled exception")
    sys.exit(1)
