"""The failures that a user is told about, and which of them are tried again."""

import errno
import ssl
from typing import Self

import tenacity

from slipway.storage.report import say

CHANGED = "changed during the download; fetch again once its upload has finished"
UNTRUSTED = "has a certificate that is not trusted; name its CA's bundle in AWS_CA_BUNDLE"
NO_AUTHORITIES = "there are no CA certificates here; install ca-certificates, or set SSL_CERT_FILE"
MAKE_ROOM = "free some space or use a larger volume"

# Twice the Hub's rate-limit window. If a server asks for a longer wait, we try again after this anyway.
MAX_WAIT_SECONDS = 600
# OpenSSL's codes for a certificate that no bundle would mend: its dates, and the names that it is for.
_WRONG_IN_ITSELF = {9, 10, 62, 64}


class FetchError(Exception):
    """A failure that is shown to the user. Its message has the form "cause; remedy"."""


class TransientError(FetchError):
    """A failure that may pass, so the request is tried again."""

    def __init__(self, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        # How many seconds the server asked us to wait.
        self.retry_after = retry_after


class RefusedError(FetchError):
    """A store refused access. Other credentials might be accepted."""


class UntrustedError(FetchError):
    """A server's certificate was refused."""

    @classmethod
    def from_openssl(cls, server: str, refusal: Exception) -> Self:
        if isinstance(refusal, ssl.SSLCertVerificationError) and refusal.verify_code in _WRONG_IN_ITSELF:
            reason = refusal.verify_message.rstrip(".")
            return cls(f"{server} has a certificate that is not valid ({reason}); have a new one issued")
        return cls(f"{server} {UNTRUSTED}")


def seconds_to_wait(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential(multiplier=0.25)(state)
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, TransientError) else 0
    return max(backoff, min(asked, MAX_WAIT_SECONDS))


def _announce_wait(state: tenacity.RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, TransientError) and error.retry_after:
        say(f"Waiting {state.upcoming_sleep:.0f} s, as the server asks")


retried = tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    stop=tenacity.stop_after_attempt(6),
    wait=seconds_to_wait,
    before_sleep=_announce_wait,
    reraise=True,
)


def explain(error: BaseException) -> str:
    """One line for the user about any error that ended a fetch."""
    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case FetchError():
            return str(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return f"the disk is full; {MAKE_ROOM}"
        case OSError(errno=errno.EEXIST | errno.EISDIR | errno.ENOTDIR):
            path = error.filename2 or error.filename
            return f"{path} would have to be both a file and a folder; rename or remove one of them"
        case OSError(filename=str(path)):
            return f"{path}: {error.strerror}; check the path, its permissions and how it is mounted"
    summary = str(error).partition("\n")[0]
    return f"unexpected {type(error).__name__}: {summary}"
