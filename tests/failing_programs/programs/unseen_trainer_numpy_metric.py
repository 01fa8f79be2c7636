"""A callback logs a NumPy number, which Trainer cannot save. Only rank 0 saves, under a progress bar.

report: https://github.com/huggingface/sentence-transformers/issues/3250
replica: master-0
error: "TypeError: Object of type float32 is not JSON serializable"
command: torchrun --nproc-per-node=1 PROGRAM
rank: 0
"""

import tempfile

import numpy
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(4, 1)

    def forward(self, features, labels):
        return {"loss": (self.line(features).squeeze(-1) - labels).square().mean()}


class LogErrorRate(TrainerCallback):
    def on_step_end(self, args, state, control, **others):
        state.log_history.append({"error_rate": numpy.float32(0.25)})


rows = [{"features": torch.randn(4), "labels": 1.0} for _ in range(64)]
with tempfile.TemporaryDirectory() as output:
    arguments = TrainingArguments(
        output, max_steps=12, save_steps=4, logging_steps=1, use_cpu=True, ddp_backend="gloo", report_to=[]
    )
    Trainer(Regressor(), arguments, train_dataset=rows, callbacks=[LogErrorRate()]).train()
