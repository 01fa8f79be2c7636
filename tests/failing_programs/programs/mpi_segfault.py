"""Native code crashes in one rank.

report: https://github.com/horovod/horovod/issues/107
kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none python PROGRAM
replica: launcher
error: was killed by SIGSEGV
in_the_log: Segmentation fault
rank: 2
"""

import ctypes

from mpi4py import MPI

world = MPI.COMM_WORLD
for step in range(50):
    total = world.allreduce(1)
    if world.rank == 0:
        print(f"step {step} total {total}", flush=True)
    if (step, world.rank) == (3, 2):
        ctypes.string_at(0)
