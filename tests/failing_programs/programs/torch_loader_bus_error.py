"""A data loader's worker touches mapped memory that is not there, as when /dev/shm is full.

report: https://github.com/pytorch/pytorch/issues/16979
replica: worker-0
error: DataLoader worker
advice: /dev/shm
"""

import mmap
import tempfile

import torch
import torch.distributed as dist


def collate(samples):
    if dist.get_rank() == 1 and 5 in samples:
        with tempfile.TemporaryFile() as file:
            file.truncate(4096)
            memory = mmap.mmap(file.fileno(), 4096)
            file.truncate(0)
            memory[0] = 1
    return torch.tensor(samples)


dist.init_process_group("gloo")
options = {"num_workers": 1, "collate_fn": collate, "multiprocessing_context": "fork"}
for batch in torch.utils.data.DataLoader(range(8), batch_size=2, **options):
    dist.all_reduce(batch)
