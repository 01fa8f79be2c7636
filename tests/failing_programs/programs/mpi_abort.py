"""One rank prints what is wrong and calls MPI_Abort.

report: https://github.com/geodynamics/aspect/pull/4988
kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none --tag-output python PROGRAM
replica: launcher
error: The solver did not converge
rank: 2
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
for step in range(50):
    total = world.allreduce(1)
    if world.rank == 0:
        print(f"step {step} total {total}", flush=True)
    if (step, world.rank) == (3, 2):
        print("The solver did not converge", flush=True)
        world.Abort(3)
