"""Turns what a user asks to run (files, a command, flags and a folder) into ordinary, checked manifests.

Start at prepare.py. Only that module, selection.py, archive.py and env_files.py read files.
"""
