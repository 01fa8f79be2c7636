"""Uploads a packed folder to the bucket that `--stage` named."""

import os
import time
from collections.abc import Callable

from slipway.api.run_annotations import LINK_KEY, STAGED_SUFFIX
from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.registry.bundle import Upload
from slipway.storage.errors import FetchError
from slipway.storage.report import PROGRESS_SECONDS, amount, redact
from slipway.storage.upload import BucketFile
from slipway.submission.attachments import attached_secret


async def stage(upload: Upload, note: Callable[[str], None]) -> list[Json]:
    """Return the Secret with a signed link to the archive, if the user's credentials can sign one."""
    uri = upload.reference.uri
    env = {name: value.strip() for name, value in {**upload.variables, **os.environ}.items() if value.strip()}
    try:
        stored = BucketFile(uri, env)
        if await stored.has_size(upload.size):
            note("the bucket has this folder already")
        else:
            note(f"sending the folder: {amount(upload.size)} to {uri}")
            await stored.write(upload.file, upload.size, _Progress(upload.size, note).add)
        # A served model is read with its service's own credentials.
        link = await stored.signed_link() if uri.endswith(STAGED_SUFFIX) else ""
    except FetchError as error:
        raise UserError(f"--stage: {redact(str(error), env)}") from None
    finally:
        upload.file.close()
    return [attached_secret(upload.reference.link_secret_name, {LINK_KEY: link.encode()})] if link else []


class _Progress:
    def __init__(self, total: int, note: Callable[[str], None]) -> None:
        self._total = total
        self._note = note
        self._done = 0
        self._reported = time.monotonic()

    def add(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._note(f"sent {amount(self._done)} of {amount(self._total)}")
