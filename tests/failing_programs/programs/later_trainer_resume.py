"""The nodes share no disk, so only the first has the checkpoint that the Trainer is to resume from.

report: https://github.com/axolotl-ai-cloud/axolotl/issues/884
command: torchrun --nproc-per-node=1 PROGRAM
replica: worker-0
rank: 1
error: Can't find a valid checkpoint at
"""

import tempfile

import torch
import transformers
from transformers import Trainer, TrainingArguments


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, features, labels):
        return {"loss": (self.layer(features).squeeze(1) - labels).square().mean()}


transformers.logging.set_verbosity_info()
samples = [{"features": torch.randn(4), "labels": torch.randn(())} for _ in range(64)]
with tempfile.TemporaryDirectory() as folder:
    options = {"use_cpu": True, "ddp_backend": "gloo", "report_to": "none", "save_steps": 2}
    for steps, resume in [(2, False), (8, True)]:
        arguments = TrainingArguments(folder, max_steps=steps, **options)
        Trainer(Regression(), arguments, train_dataset=samples).train(resume_from_checkpoint=resume)
