"""A process that torch.multiprocessing started raises, and its parent quotes the traceback.

report: https://github.com/innnky/so-vits-svc/issues/46
replica: worker-0
error: 'FileNotFoundError: [Errno 2] No such file or directory: ''checkpoints/latest.pt'''
advice: A file is missing
"""

import torch
import torch.distributed as dist


def train(local_rank):
    dist.init_process_group("gloo")
    dist.barrier()
    if dist.get_rank() == 1:
        torch.load("checkpoints/latest.pt")
    dist.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, start_method="fork")
