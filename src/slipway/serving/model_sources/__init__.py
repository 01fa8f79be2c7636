"""Brings the model's files into a pod. attach.py chooses how; the download itself is `slipway.storage`."""
