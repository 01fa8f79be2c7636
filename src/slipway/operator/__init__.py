"""The operator, which carries plans out on a cluster.

Read it in this order: process.py (the program), controller.py (watches and the queue), reconcile.py (one pass
over one workload) and converge.py (the writes to its children).
"""
