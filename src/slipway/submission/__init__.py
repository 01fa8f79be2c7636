"""Turns what a user asks to run (files, a command, flags and a folder) into ordinary, checked manifests.

Start at prepare.py. The manifests are made by command_job.py and overrides.py, which read no file.
"""
