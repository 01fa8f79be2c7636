"""`slipway cp`: brings a file or a folder of a workload to this machine.

`cluster.py` and `local.py` find a place where the path can be read. `transfer.py` runs a program there that
sends it, and `staging.py` takes it in, out of sight until it is whole.
"""
