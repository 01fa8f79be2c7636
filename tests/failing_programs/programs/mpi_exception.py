"""One rank raises, and mpi4py aborts the others.

report: https://github.com/tweag/chainsail/issues/108
kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none python -m mpi4py PROGRAM
replica: launcher
error: 'ZeroDivisionError: division by zero'
rank: 2
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
for step in range(50):
    total = world.allreduce(1)
    if world.rank == 0:
        print(f"step {step} total {total}", flush=True)
    if (step, world.rank) == (3, 2):
        print(total / (step - 3))
