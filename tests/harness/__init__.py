"""Real clusters, images and wheels for tests and benchmarks. docs/development.md is the manual."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


class UnavailableError(Exception):
    """This machine cannot provide the thing asked for; the message says why."""
