"""The failures that a user is told about, and which of them are tried again."""

import errno

import tenacity


class FetchError(Exception):
    """Reads as "cause; remedy"."""


class TransientError(FetchError):
    """Asking again may succeed."""


CHANGED = "changed during the download; fetch again once its upload has finished"
UNTRUSTED = "has a certificate that is not trusted; name its CA's bundle in AWS_CA_BUNDLE"
MAKE_ROOM = "free some space or use a larger volume"

retried = tenacity.retry(
    retry=tenacity.retry_if_exception_type(TransientError),
    stop=tenacity.stop_after_attempt(6),
    wait=tenacity.wait_exponential(multiplier=0.25),
    reraise=True,
)


def explain(error: BaseException) -> str:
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
