"""What the command line and the dashboard ask of a cluster, or of this machine.

base.py defines `Backend`, and cluster.py and local.py implement it. The other modules are their parts.
"""
