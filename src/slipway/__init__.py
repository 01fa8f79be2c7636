"""Trains and serves models, here or on Kubernetes. docs/python.md describes these names.

Every submodule is internal. Type checkers read __init__.pyi.
"""

import importlib

__version__ = "0.2.0"

# `list` is left out, so that `from slipway import *` does not hide Python's own.
__all__ = ["SlipwayError", "WorkloadFailedError", "WorkloadHandle", "__version__", "get", "run", "serve"]

_API = {*__all__, "list"}


def __getattr__(name: str) -> object:
    """Import the API at its first use, since every command and every pod's program imports this module."""
    if name not in _API:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("slipway.sdk"), name)


def __dir__() -> list[str]:
    return sorted(_API)
