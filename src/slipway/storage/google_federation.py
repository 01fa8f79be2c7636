"""Google's workload identity federation: trades a token that the pod holds for one that reads buckets."""

from __future__ import annotations

import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlencode

import msgspec

from slipway.storage.errors import FetchError, TransientError, retried
from slipway.storage.report import without_credentials

if TYPE_CHECKING:
    from obstore.store import GCSCredential

_Answer = TypeVar("_Answer")

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class _Typed(msgspec.Struct):
    type: str = ""


class _Format(msgspec.Struct, frozen=True):
    subject_token_field_name: str = ""


class _Source(msgspec.Struct):
    file: str = ""
    format: _Format = _Format()


class _Exchanged(msgspec.Struct):
    access_token: str
    expires_in: int = 3600


class _Impersonated(msgspec.Struct, rename="camel"):
    access_token: str
    expire_time: datetime


class ExternalAccount(msgspec.Struct):
    """A credentials file of the type `external_account`."""

    audience: str
    subject_token_type: str
    credential_source: _Source
    token_url: str = "https://sts.googleapis.com/v1/token"
    service_account_impersonation_url: str = ""

    def credential(self) -> GCSCredential:
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "audience": self.audience,
            "scope": _SCOPE,
            "subject_token_type": self.subject_token_type,
            "subject_token": self._subject_token(),
        }
        exchanged = _post(self.token_url, urlencode(form).encode(), {}, _Exchanged)
        if not self.service_account_impersonation_url:
            expiry = datetime.now(UTC) + timedelta(seconds=exchanged.expires_in)
            return {"token": exchanged.access_token, "expires_at": expiry}
        headers = {"Authorization": f"Bearer {exchanged.access_token}", "Content-Type": "application/json"}
        body = msgspec.json.encode({"scope": [_SCOPE]})
        granted = _post(self.service_account_impersonation_url, body, headers, _Impersonated)
        return {"token": granted.access_token, "expires_at": granted.expire_time.astimezone(UTC)}

    def _subject_token(self) -> str:
        # Read each time, since the kubelet replaces it before it expires.
        source = self.credential_source
        text = Path(source.file).read_text()
        field = source.format.subject_token_field_name
        if not field:
            return text.strip()
        try:
            return str(msgspec.json.decode(text, type=dict)[field])
        except (msgspec.DecodeError, KeyError):
            raise FetchError(f"{source.file} has no field {field!r}; correct credential_source") from None


def external_account(path: str) -> ExternalAccount | None:
    """None for any other file, which obstore reads, or refuses, itself."""
    try:
        text = Path(path).read_bytes()
        if msgspec.json.decode(text, type=_Typed).type != "external_account":
            return None
    except (OSError, msgspec.DecodeError):
        return None
    try:
        account = msgspec.json.decode(text, type=ExternalAccount)
    except msgspec.ValidationError as error:
        raise FetchError(f"{path} is not a whole external account ({error}); make it again") from None
    if not account.credential_source.file:
        raise FetchError(
            f"{path} takes its token from a URL or a program, which is not supported; "
            "set credential_source.file to a token's file, or use a service account's key"
        )
    return account


@retried
def _post(url: str, body: bytes, headers: dict[str, str], answer: type[_Answer]) -> _Answer:
    request = urllib.request.Request(url, body)
    for name, value in headers.items():
        request.add_unredirected_header(name, value)
    shown = without_credentials(url)
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            return msgspec.json.decode(response.read(), type=answer)
    except urllib.error.HTTPError as error:
        if error.code >= 500 or error.code == 429:
            raise TransientError(f"{shown} keeps answering HTTP {error.code}; try later") from error
        raise FetchError(
            f"{shown} granted no token (HTTP {error.code}); check the identity pool and what it may act as"
        ) from error
    except OSError as error:
        raise TransientError(f"{shown} cannot be reached; check the network") from error
    except msgspec.DecodeError:
        raise FetchError(f"{shown} answered with no token; check the URL in the credentials") from None
