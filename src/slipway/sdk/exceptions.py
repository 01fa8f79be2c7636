"""What the Python API raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from slipway.cli.console import printable
from slipway.errors import RejectedError, UserError


class SlipwayError(Exception):
    """A request that cannot be carried out. Its text is what the command line would print."""


class WorkloadFailedError(SlipwayError):
    """What was waited for has failed, or was stopped. Its text says why."""


@contextmanager
def public_errors() -> Iterator[None]:
    try:
        yield
    except RejectedError as error:
        raise SlipwayError("\n".join(printable(str(finding)) for finding in error.findings)) from None
    except UserError as error:
        raise SlipwayError(printable(str(error))) from None
