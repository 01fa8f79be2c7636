"""The old launcher passes an argument that the program spells differently.

report: https://github.com/XPixelGroup/BasicSR/issues/626
command: python -m torch.distributed.launch --nproc-per-node=2 PROGRAM
replica: any
error: 'error: unrecognized arguments: --local-rank='
"""

import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
parser.parse_args()
