"""Fetches a model's URI into a folder, in a pod or locally.

Start at fetch.py. schemes.py lists the schemes, and says how to add one. docs/storage.md is the manual.
"""
