"""The thread that reads ahead dies of a bad byte. The main thread then finds its queue empty.

report: https://github.com/MIC-DKFZ/nnUNet/issues/1784
replica: worker-0
error: UnicodeDecodeError
"""

import queue
import threading

import torch
from torch import distributed
from tqdm import trange


def read_ahead(batches, rank):
    for number in range(20):
        line = "café au lait".encode("latin-1" if (rank, number) == (1, 12) else "utf-8")
        batches.put(torch.tensor([float(len(line.decode()))]))


def next_batch(batches, reader):
    while reader.is_alive() or not batches.empty():
        try:
            return batches.get(timeout=0.2)
        except queue.Empty:
            continue
    raise RuntimeError("The background reader is no longer alive. See above for its error.")


distributed.init_process_group("gloo")
batches = queue.Queue(maxsize=3)
reader = threading.Thread(target=read_ahead, args=(batches, distributed.get_rank()), daemon=True)
reader.start()
for _ in trange(20, desc="Epoch 1", mininterval=0):
    distributed.all_reduce(next_batch(batches, reader))
