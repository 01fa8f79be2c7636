"""One rank receives doubles into a buffer of floats, with MPI's errors fatal as they are in C.

report: https://github.com/salilab/imp/issues/758
kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none python PROGRAM
replica: launcher
error: MPI_ERR_TRUNCATE
"""

from array import array

import mpi4py

mpi4py.rc.errors = "fatal"
from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD
print(f"Replica {world.rank} of {world.size} is ready", flush=True)
world.Barrier()
if world.rank == 0:
    world.Send(array("d", [300.0] * 16), dest=3)
elif world.rank == 3:
    world.Recv(array("f", [0.0] * 16), source=0)
world.Barrier()
