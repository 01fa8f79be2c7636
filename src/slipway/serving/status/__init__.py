"""Reads the health of a service's pods, and expresses it as KServe's conditions and model status."""
