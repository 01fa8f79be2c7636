"""Fetches a model's URI into a folder, in a pod or locally. docs/storage.md is the manual."""
