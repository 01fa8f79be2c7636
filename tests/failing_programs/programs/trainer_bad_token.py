"""One rank meets a token outside the vocabulary while the master draws the Trainer's progress bar.

report: https://github.com/EricFillion/happy-transformer/issues/248
command: torchrun --nproc-per-node=1 PROGRAM
replica: worker-0
error: 'IndexError: Target 99 is out of bounds.'
rank: 1
"""

import os
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))


class Samples(torch.utils.data.Dataset):
    served = 0

    def __len__(self):
        return 64

    def __getitem__(self, index):
        self.served += 1
        labels = torch.arange(8)
        if os.environ["RANK"] == "1" and self.served == 9:
            labels[4] = 99
        return {"input_ids": torch.arange(8), "labels": labels}


arguments = TrainingArguments(
    tempfile.mkdtemp(), use_cpu=True, ddp_backend="gloo", per_device_train_batch_size=2, report_to=[]
)
Trainer(model, arguments, train_dataset=Samples()).train()
