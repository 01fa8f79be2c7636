"""Reads https://ACCOUNT.blob.core.windows.net/CONTAINER/PATH, from Azure Blob Storage."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from obstore.store import AzureStore

from slipway.storage.buckets import RETRIES, Location, client_options
from slipway.storage.errors import FetchError
from slipway.storage.settings import Env, first, in_its_secret

if TYPE_CHECKING:
    from obstore.store import AzureCredential

# obstore reads these itself, with AZURE_CLIENT_ID and AZURE_TENANT_ID.
_CREDENTIALS = (
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_FEDERATED_TOKEN_FILE",
)


def from_uri(uri: str, env: Env) -> Location:
    url = urlsplit(uri)
    container, _, key = unquote(url.path).lstrip("/").partition("/")
    if not container:
        raise FetchError(f"it names no container; write it as https://{url.hostname}/CONTAINER/PATH")
    account = str(url.hostname).partition(".")[0]
    endpoint = env.get("AZURE_SERVICE_URL", f"https://{url.hostname}").rstrip("/")
    token: AzureCredential | None = None
    remedy = "AZURE_STORAGE_ACCESS_KEY or another Azure credential"
    if url.query:
        token = {"sas_token": url.query, "expires_at": None}
        remedy = "the signature in the URL"
    elif "AZURE_ACCESS_TOKEN" in env:
        token = {"token": env["AZURE_ACCESS_TOKEN"], "expires_at": None}
        remedy = "AZURE_ACCESS_TOKEN"
    elif "AZURE_CLIENT_ID" in env:
        remedy = "the identity in AZURE_CLIENT_ID and what it may read"

    def open_store(signed: bool) -> AzureStore:
        return AzureStore(
            container,
            config={"account_name": account, "endpoint": endpoint, "skip_signature": not signed},
            client_options=client_options(endpoint, env),
            retry_config=RETRIES,
            credential_provider=(lambda: token) if token else None,
        )

    if not url.query:
        remedy += in_its_secret(env, *_CREDENTIALS, "AZURE_ACCESS_TOKEN", "AZURE_CLIENT_ID")
    signed = True if token or first(env, *_CREDENTIALS) else None
    return Location(endpoint, container, key, open_store, signed, remedy)
