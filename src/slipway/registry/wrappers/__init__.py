"""Looks inside other projects' objects from which their controllers create ours."""
