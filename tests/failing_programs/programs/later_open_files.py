"""Rank 0 keeps every label that its DataLoader's worker sent, and so runs out of file descriptors.

report: https://github.com/pytorch/pytorch/issues/11201
command: sh -c 'ulimit -n 128 && exec python PROGRAM'
replica: master-0
error: Too many open files
"""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

dist.init_process_group("gloo")
model = torch.nn.Linear(4, 2)
samples = TensorDataset(torch.randn(600, 4), torch.randint(2, (600,)))
loader = DataLoader(samples, batch_size=2, num_workers=1)
labels_for_the_report = []
for features, labels in tqdm(loader, desc="Evaluating", disable=dist.get_rank() != 0):
    correct = (model(features).argmax(1) == labels).sum()
    dist.all_reduce(correct)
    if dist.get_rank() == 0:
        labels_for_the_report.append(labels)
dist.destroy_process_group()
