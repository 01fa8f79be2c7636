"""A result is too large for irecv. The program prints the error and aborts, after ranks handled others.

report: https://github.com/mpi4py/mpi4py/issues/389
kind: MPIJob
replica: launcher
error: MPI_ERR_TRUNCATE
command: mpirun --allow-run-as-root --bind-to none python -u PROGRAM
"""

import importlib
import sys
import traceback

from mpi4py import MPI

world = MPI.COMM_WORLD
try:
    importlib.import_module("fast_solver")
except ImportError:
    traceback.print_exc()
    print("Falling back to the solver in Python")
world.barrier()

try:
    for size in (10, 40, 200):
        if world.rank == 0:
            results = [world.irecv(bytearray(1024), source).wait() for source in range(1, world.size)]
            print(f"gathered {sum(map(len, results))} cells")
        else:
            world.send([0.5] * size, dest=0)
        world.barrier()
except Exception as error:
    print(f"[rank {world.rank}] giving up: {error}", file=sys.stderr)
    world.Abort(1)
