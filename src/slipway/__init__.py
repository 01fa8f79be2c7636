"""Slipway. The command line and the manifests are its interface; every submodule is internal."""

__all__ = ["__version__"]

__version__ = "0.1.0"
