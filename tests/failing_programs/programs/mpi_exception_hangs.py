"""One rank raises and waits for the others at exit, so only the stall timeout ends the job.

report: https://github.com/mphowardlab/relentless/issues/221
kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none python PROGRAM
stall_timeout: 15s
replica: launcher
error: 'RuntimeError: the particles do not fit in the box'
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
for step in range(50):
    total = world.allreduce(1)
    if world.rank == 0:
        print(f"step {step} total {total}", flush=True)
    if (step, world.rank) == (3, 2):
        raise RuntimeError("the particles do not fit in the box")
