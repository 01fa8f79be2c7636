"""A rank catches its exception, logs it and exits, so PyTorch marks only its peers' tracebacks.

report: https://github.com/Megvii-BaseDetection/YOLOX/issues/702
command: torchrun --nproc-per-node=2 PROGRAM
replica: worker-0
error: 'RuntimeError: mat1 and mat2 shapes cannot be multiplied'
"""

import logging
import sys

import torch
import torch.distributed as dist


def train():
    for step in range(50):
        dist.all_reduce(torch.ones(1))
        if (step, dist.get_rank()) == (3, 2):
            torch.ones(2, 3) @ torch.ones(4, 5)


def main():
    dist.init_process_group("gloo")
    try:
        train()
    except Exception:
        logging.exception("An error has been caught")
        sys.exit(1)


main()
