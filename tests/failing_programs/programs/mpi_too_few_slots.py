"""mpirun is asked for more ranks than the workers have slots.

kind: MPIJob
command: mpirun --allow-run-as-root --bind-to none -n 64 python PROGRAM
replica: launcher
error: There are not enough slots available
"""
