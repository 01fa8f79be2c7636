"""The Python API, which users reach as `slipway.run` and so on. It words things as the command line does."""

from slipway.sdk.exceptions import SlipwayError, WorkloadFailedError
from slipway.sdk.finding import get
from slipway.sdk.finding import list_all as list  # noqa: A004
from slipway.sdk.handle import WorkloadHandle
from slipway.sdk.starting import run, serve

__all__ = ["SlipwayError", "WorkloadFailedError", "WorkloadHandle", "get", "list", "run", "serve"]
