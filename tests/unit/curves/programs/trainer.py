"""transformers' Trainer, with evaluations. Its own history of what it logged is the expected answer."""

import json
import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
samples = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 40
arguments = TrainingArguments(
    tempfile.mkdtemp(),
    use_cpu=True,
    report_to=[],
    per_device_train_batch_size=2,
    num_train_epochs=2,
    learning_rate=0.01,
    logging_steps=5,
    eval_strategy="epoch",
)
trainer = Trainer(model, arguments, train_dataset=samples, eval_dataset=samples)
trainer.train()
with open(sys.argv[1], "w") as file:
    json.dump(trainer.state.log_history, file)
