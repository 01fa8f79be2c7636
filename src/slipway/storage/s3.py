"""Reads s3:// and a service's `storage:`, with KServe's and Open Data Hub's settings."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from obstore.store import S3Store

from slipway.storage.buckets import RETRIES, Location, client_options, split_uri
from slipway.storage.errors import FetchError
from slipway.storage.report import without_credentials
from slipway.storage.settings import Env, first, flag, in_its_secret, json_object, secret_behind

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config, S3Credential

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# obstore reads these itself.
_ROLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
)
# The fields of a storage-config entry, and the variables that they take the place of.
_ENTRY_FIELDS = {
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
    "endpoint_url": "AWS_ENDPOINT_URL_S3",
    "region": "AWS_REGION",
    "anonymous": "awsAnonymousCredential",
    "verify_ssl": "S3_VERIFY_SSL",
    "ca_bundle": "AWS_CA_BUNDLE",
}


def from_uri(uri: str, env: Env) -> Location:
    bucket, key = split_uri(uri)
    region = first(env, "AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    if not re.fullmatch(r"[\w.-]+", region):
        raise FetchError(f"the region {region!r} is not valid; write it like us-east-1")
    endpoint, virtual = _endpoint(bucket, region, env)
    anonymous = flag(env, "awsAnonymousCredential")
    keys = None if anonymous else _keys(env)

    def store(address: str, options: ClientConfig, *, signed: bool) -> S3Store:
        config: S3Config = {
            # Unlike `endpoint`, this is not outranked by anything in the environment.
            "aws_endpoint_url_s3": address,
            "region": region,
            "virtual_hosted_style_request": virtual,
            "skip_signature": not signed,
        }
        # As plain settings, the keys would be joined to whatever session token the process has.
        provider = (lambda: keys) if keys else None
        return S3Store(
            bucket, config=config, client_options=options, retry_config=RETRIES, credential_provider=provider
        )

    def open_store(signed: bool) -> S3Store:
        options = client_options(endpoint, env)
        options["allow_invalid_certificates"] = env.get("S3_VERIFY_SSL", "").lower() in {"0", "false"}
        return store(endpoint, options, signed=signed)

    def open_through(proxy: str, signed: bool) -> S3Store:
        plain = endpoint.replace("https://", "http://", 1)
        options = client_options(plain, env)
        options["proxy_url"] = proxy
        # A name that no host has, so that no setting can send plain HTTP past the proxy.
        options["proxy_excludes"] = "nothing.invalid"
        return store(plain, options, signed=signed)

    has_role = not (anonymous or keys) and bool(first(env, *_ROLES))
    signed = None
    if anonymous:
        signed = False
    elif keys or has_role:
        signed = True
    named_keys = " and ".join(_KEYS) + in_its_secret(env, _KEYS[1])
    remedy = "the pod's role and what it may read" if has_role else named_keys
    # A role's keys come from another server, to which the proxy does not lead.
    return Location(endpoint, bucket, key, open_store, signed, remedy, None if has_role else open_through)


def from_connection(path: str, env: Env) -> Location:
    """`path` in the bucket of a storage-config entry or, without one, of a data connection."""
    entry = json_object(env, "STORAGE_CONFIG")
    secret = secret_behind(env, "STORAGE_CONFIG")
    origin = f"its entry in the Secret {secret}" if secret else ""
    if not entry and first(env, "AWS_S3_BUCKET", "AWS_S3_ENDPOINT"):
        secret = secret_behind(env, _KEYS[1])
        origin = f"the data connection {secret}" if secret else ""
        entry = {"type": "s3", "bucket": env.get("AWS_S3_BUCKET", "")}
        if "AWS_S3_ENDPOINT" in env:
            entry["endpoint_url"] = env["AWS_S3_ENDPOINT"]
    entry |= json_object(env, "STORAGE_OVERRIDE_CONFIG")
    where = "in the storage Secret or in storage.parameters"
    if "type" not in entry:
        raise FetchError(f'the storage has no type; set "type" to s3 {where}')
    if entry["type"] != "s3":
        raise FetchError(f"storage of type {entry['type']!r} is not supported; use s3, or a storageUri")
    if not (bucket := entry.get("bucket") or entry.get("default_bucket")):
        raise FetchError(f'the storage has no bucket; set "bucket" {where}')
    settings = dict(env)
    if "access_key_id" in entry:
        settings.pop("AWS_SESSION_TOKEN", None)
    settings |= {name: entry[field] for field, name in _ENTRY_FIELDS.items() if field in entry}
    location = from_uri(f"s3://{bucket}/{path}", settings)
    if not origin:
        return location
    # Whoever filled in a connection never saw the names of the variables.
    credentials = f"the keys of {origin}" if first(settings, *_KEYS) else location.credentials
    return replace(location, credentials=credentials, origin=origin)


def _keys(env: Env) -> S3Credential | None:
    missing = [name for name in _KEYS if name not in env]
    if len(missing) == 1:
        raise FetchError(f"only one of the two keys is set; set {missing[0]} too")
    if missing:
        return None
    key_id = env[_KEYS[0]]
    secret = env[_KEYS[1]]
    token = env.get("AWS_SESSION_TOKEN")
    # These go into headers, where obstore would panic at them.
    if not f"{key_id}{token}".isprintable():
        raise FetchError("the access key or session token has a line break in it; correct the Secret")
    return {"access_key_id": key_id, "secret_access_key": secret, "token": token, "expires_at": None}


def _endpoint(bucket: str, region: str, env: Env) -> tuple[str, bool]:
    """The URL, and whether its host name stands for the bucket."""
    if flag(env, "S3_USE_ACCELERATE"):
        return f"https://{bucket}.s3-accelerate.amazonaws.com", True
    given = first(env, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT", "AWS_S3_ENDPOINT") or ""
    scheme, _, address = given.rstrip("/").rpartition("://")
    scheme = scheme or ("https" if flag(env, "S3_USE_HTTPS", default=True) else "http")
    # The global endpoint redirects to the region's, and obstore does not follow.
    if address in {"", "s3.amazonaws.com"}:
        address = f"s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
    if scheme not in {"http", "https"} or not re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d+)?(/\S*)?", address):
        shown = without_credentials(f"{scheme}://{address}")
        raise FetchError(f"the endpoint {shown!r} is not valid; write it as https://HOST[:PORT]")
    if flag(env, "S3_USER_VIRTUAL_BUCKET"):
        return f"{scheme}://{bucket}.{address}", True
    return f"{scheme}://{address}", False
