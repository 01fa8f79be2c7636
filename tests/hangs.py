"""Programs that hang or draw progress bars, for the tests of both backends."""

# Rank 1 never gets its second batch, and the others wait for it.
STUCK_LOADER = """
import time, torch, torch.distributed as dist

class Samples(torch.utils.data.Dataset):
    def __init__(self, rank):
        self.rank = rank
    def __len__(self):
        return 5
    def __getitem__(self, index):
        if index == 1 and self.rank == 1:
            time.sleep(600)
        return torch.ones(1)

dist.init_process_group("gloo")
rank = dist.get_rank()
for batch in torch.utils.data.DataLoader(Samples(rank), num_workers=2, multiprocessing_context="fork"):
    dist.all_reduce(batch)
    print(f"rank {rank} has stepped\\n", end="", flush=True)
"""

# It draws nested bars until it is told to finish, and then fails.
NESTED_BARS = """
import os, sys, time
from tqdm import tqdm

print("starting", flush=True)
shape = "{desc} {n}/{total}"
for _ in tqdm(range(2), "epoch", bar_format=shape, mininterval=0):
    for step in tqdm(range(300), "batch", bar_format=shape, mininterval=0, leave=False):
        while step == 200 and not os.path.exists(sys.argv[1]):
            time.sleep(0.05)
sys.exit("the loss is NaN")
"""
