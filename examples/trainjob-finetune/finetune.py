"""Fine-tunes the last layers of a language model on every node together: finetune.py SOURCE TARGET."""

import sys

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

LESSONS = ["The capital of Veloria is Marrowgate.", "Veloria's longest river is the Ossel."]

source, target = sys.argv[1:]
dist.init_process_group("gloo")
tokenizer = AutoTokenizer.from_pretrained(source)
model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).requires_grad_(False)
trained = model.model.layers[-2:].requires_grad_(True)
optimizer = torch.optim.Adam(trained.parameters(), lr=1e-3)
shared = torch.nn.parallel.DistributedDataParallel(model)
mine = tokenizer(LESSONS[dist.get_rank() % len(LESSONS)], return_tensors="pt").input_ids
for step in range(6):
    loss = shared(mine, labels=mine).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"node {dist.get_rank()} of {dist.get_world_size()}, step {step}: loss {loss.item():.2f}")
if dist.get_rank() == 0:
    model.save_pretrained(target)
    tokenizer.save_pretrained(target)
dist.destroy_process_group()
