"""Builds the pod of a predictor or a transformer. build.py calls the other modules in turn."""
