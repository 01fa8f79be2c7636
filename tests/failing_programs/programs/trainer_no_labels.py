"""The data has no labels, so the Trainer finds no loss on any rank.

report: https://github.com/huggingface/transformers/issues/34392
command: torchrun --nproc-per-node=1 PROGRAM
replica: any
error: 'ValueError: The model did not return a loss'
"""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
samples = [{"input_ids": torch.arange(8)}] * 16
arguments = TrainingArguments(
    tempfile.mkdtemp(), use_cpu=True, ddp_backend="gloo", per_device_train_batch_size=2, report_to=[]
)
Trainer(model, arguments, train_dataset=samples).train()
