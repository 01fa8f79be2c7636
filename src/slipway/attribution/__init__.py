"""Reads the last output of a job's replicas, and tells the cause of a failure from its echoes."""
