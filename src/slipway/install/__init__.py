"""Slipway's installation, described once.

model.py lists the objects. chart.py, kustomize.py and overlays.py write them out for deploy/, while
changes.py, take_over.py and rollout.py apply them for `slipway install`.
"""
