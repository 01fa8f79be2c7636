"""Puts one file into a bucket, with the settings by which the fetcher would read it."""

from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from typing import IO, cast

import obstore
from obstore.store import S3Store

from slipway.storage import azure, gcs, s3
from slipway.storage.buckets import Location
from slipway.storage.obstore_errors import STORE_ERRORS, cannot_open, translate
from slipway.storage.schemes import SourceKind
from slipway.storage.settings import Env, flag
from slipway.storage.sources import kind_of

# The longest that S3 and GCS allow.
_LINK_LIFETIME = timedelta(days=7)
_CHUNK = 8 * 2**20
_LOCATORS = {SourceKind.S3: s3.from_uri, SourceKind.GCS: gcs.from_uri, SourceKind.AZURE: azure.from_uri}


class BucketFile:
    """One object in a bucket, which may not exist yet. Its methods raise FetchError."""

    def __init__(self, uri: str, env: Env) -> None:
        self._location: Location = _LOCATORS[kind_of(uri)](uri, env)
        self._signed = self._location.signed
        if self._signed is None:
            # Hardly any bucket may be written by anyone, so the machine's identity is worth asking for.
            self._signed = not flag(env, "AWS_EC2_METADATA_DISABLED")
        try:
            self._store = self._location.open(self._signed)
        except STORE_ERRORS as error:
            raise cannot_open(error, self._location.credentials) from error

    async def has_size(self, size: int) -> bool:
        try:
            return (await self._store.head_async(self._location.key))["size"] == size
        except STORE_ERRORS:
            # If the trouble is more than its absence, writing will say so.
            return False

    async def write(self, file: IO[bytes], size: int, on_progress: Callable[[int], None]) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := file.read(_CHUNK):
                yield chunk
                on_progress(len(chunk))

        file.seek(0)
        try:
            await self._store.put_async(self._location.key, chunks() if size > _CHUNK else file.read())
        except STORE_ERRORS as error:
            location = self._location
            raise translate(
                error,
                endpoint=location.endpoint,
                bucket=location.bucket,
                signed=bool(self._signed),
                credentials=location.credentials,
            ) from error

    async def signed_link(self) -> str:
        """A URL by which anyone may read it for some days. Empty if these credentials cannot sign one."""
        if not self._signed:
            return ""
        try:
            # The stores of all three clouds can sign.
            store = cast(S3Store, self._store)
            return await obstore.sign_async(store, "GET", self._location.key, _LINK_LIFETIME)
        except STORE_ERRORS:
            return ""
