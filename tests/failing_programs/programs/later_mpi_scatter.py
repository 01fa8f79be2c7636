"""The root cuts the work into one piece too many. It prints the exception and aborts the job.

report: https://pythonprogramming.net/scatter-gather-mpi-mpi4py-tutorial/
kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none python -u PROGRAM
replica: launcher
error: expecting 4 items, got 5
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
files = [f"part-{number:03}.csv" for number in range(10)]
each = len(files) // world.size
pieces = [files[start : start + each] for start in range(0, len(files), each)]
print(f"Rank {world.rank}: waiting for work")
try:
    mine = world.scatter(pieces if world.rank == 0 else None)
    print(f"Rank {world.rank}: {world.allreduce(len(mine))} files done")
except Exception as error:
    print(f"Rank {world.rank} failed: {error}")
    world.Abort(1)
