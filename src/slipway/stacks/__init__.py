"""Reads the Python stacks of a container's processes, and compares those of a job's ranks."""
