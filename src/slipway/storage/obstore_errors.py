"""Turns obstore's errors into ours.

This is the one place where a fetch depends on the wording of a message. obstore's exceptions carry neither
the HTTP status nor the store's error code, and most failures share one class, so the text is all there is.
If a release of obstore rewords one, it is reported as a server that cannot be reached.
"""

import re

from obstore.exceptions import BaseError

from slipway.storage.errors import (
    NO_AUTHORITIES,
    UNTRUSTED,
    FetchError,
    RefusedError,
    TransientError,
    UntrustedError,
)

# obstore raises built-in errors for a missing object and a malformed key.
STORE_ERRORS = (BaseError, FileNotFoundError, ValueError)


def http_status(error: Exception) -> int:
    """0 if no server answered."""
    if found := re.search(r"status code: (\d{3})", str(error)):
        return int(found[1])
    return 404 if isinstance(error, FileNotFoundError) else 0


def cannot_open(error: Exception, credentials: str) -> FetchError:
    """Explain why a store's client could not be made, before any request."""
    if "No CA certificates" in str(error):
        return FetchError(NO_AUTHORITIES)
    # Not quoted: a parser's message may show the part of a key that it stopped at.
    return FetchError(f"its credentials or settings are malformed; check {credentials}")


def translate(
    error: Exception, *, endpoint: str, bucket: str, signed: bool, credentials: str, origin: str = ""
) -> FetchError:
    """`credentials` names the settings to check if access is refused, and `origin` what holds the others.

    Only the status and the code are quoted, since the rest of an error's body may echo the signed request.
    """
    text = str(error)
    status = http_status(error)
    found = re.search(r"<Code>(\w+)</Code>", text)
    code = found[1] if found else f"HTTP {status}"
    there = f" in {origin}" if origin else ""
    if code in {"NoSuchBucket", "ContainerNotFound", "InvalidBucketName"}:
        return FetchError(f"{endpoint} has no bucket {bucket!r}; check its name and the endpoint{there}")
    if "configured region" in text or code == "AuthorizationHeaderMalformed":
        setting = f"the region{there}" if origin else "AWS_DEFAULT_REGION"
        return FetchError(f"bucket {bucket!r} is in another region; set {setting} to its own")
    if "HTTPS server" in text or "InvalidContentType" in text or "wrong version number" in text:
        return FetchError(f"{endpoint} is served with the other of http:// and https://; use that one{there}")
    if 400 <= status < 500 and status != 429:
        who = "the credentials" if signed else "anonymous access"
        verb = "check" if signed else "set"
        return RefusedError(f"{endpoint} refused {who} for bucket {bucket!r} ({code}); {verb} {credentials}")
    if status:
        return TransientError(f"{endpoint} keeps failing ({code}); check the server, or try later")
    if "certificate" in text.lower():
        return UntrustedError(f"{endpoint} {UNTRUSTED}")
    if re.search("illegal character|empty path segment", text):
        return FetchError("a key under it is unsafe: it has '..', '//' or a control character; rename it")
    if "token response" in text:
        return RefusedError(f"no token was granted for {endpoint}; check {credentials}")
    if re.search("invalid list response|Invalid.*Response", text):
        return FetchError(
            f"{endpoint} does not answer as an object store; check the endpoint and port{there}"
        )
    # The request that failed may have been for a token, and to another host.
    found = re.search(r"performing \w+ (https?://[^/\s]+)", text)
    target = found[1] if found else endpoint
    return TransientError(f"{target} cannot be reached; check the endpoint{there} and the network")
