"""Reads gs://BUCKET/PATH, from Google Cloud Storage."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from obstore.store import GCSStore

from slipway.storage.buckets import RETRIES, Location, client_options, split_uri
from slipway.storage.google_federation import ExternalAccount, external_account
from slipway.storage.settings import Env, first, in_its_secret

if TYPE_CHECKING:
    from obstore.store import GCSConfig, GCSCredential

# obstore reads these itself.
_CREDENTIALS = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY")
_RENEW_BEFORE = timedelta(minutes=5)


def from_uri(uri: str, env: Env) -> Location:
    bucket, key = split_uri(uri)
    endpoint = env.get("GOOGLE_BASE_URL", "https://storage.googleapis.com").rstrip("/")
    account = external_account(env[_CREDENTIALS[0]]) if _CREDENTIALS[0] in env else None
    provider = _provider(account) if account else None

    def open_store(signed: bool) -> GCSStore:
        config: GCSConfig = {"base_url": endpoint, "skip_signature": not signed}
        options = client_options(endpoint, env)
        # Otherwise Google unpacks an object that is stored gzipped, and sends it with no size and no ranges.
        options["default_headers"] = {"Accept-Encoding": "gzip"}
        return GCSStore(
            bucket, config=config, client_options=options, retry_config=RETRIES, credential_provider=provider
        )

    signed = True if first(env, *_CREDENTIALS) else None
    remedy = _CREDENTIALS[0] + in_its_secret(env, *_CREDENTIALS)
    return Location(endpoint, bucket, key, open_store, signed, remedy, decodes_gzip=True)


def _provider(account: ExternalAccount) -> Callable[[], GCSCredential]:
    """A function that gives obstore a token, and renews it shortly before it expires."""
    # The first token is asked for here, since obstore would hide why it was refused.
    current = account.credential()

    def provide() -> GCSCredential:
        nonlocal current
        if current["expires_at"] and current["expires_at"] - datetime.now(UTC) < _RENEW_BEFORE:
            current = account.credential()
        return current

    return provide
