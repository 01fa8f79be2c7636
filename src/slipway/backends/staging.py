"""Uploads a packed folder to the bucket that `--stage` named."""

import os
from collections.abc import Callable, Mapping

from slipway.api.run_annotations import STAGED_SUFFIX
from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.registry.bundle import Upload
from slipway.storage.errors import FetchError
from slipway.storage.report import amount, redact
from slipway.storage.settings import private_authorities
from slipway.storage.staged import AUTHORITIES_KEY, LINK_KEY
from slipway.storage.upload import BucketFile
from slipway.submission.attachments import attached_secret
from slipway.submission.progress import ByteProgress


async def stage(upload: Upload, note: Callable[[str], None]) -> Json | None:
    """Return a Secret for pods: a signed link if the user's credentials can sign one, and the bucket's CA."""
    uri = upload.reference.uri
    env = bucket_settings(os.environ, upload.variables)
    try:
        stored = BucketFile(uri, env)
        if await stored.has_size(upload.size):
            note("the bucket has this folder already")
        else:
            note(f"sending the folder: {amount(upload.size)} to {uri}")
            progress = ByteProgress(f"sent {{}} of {amount(upload.size)}", note)
            await stored.write(upload.file, upload.size, progress.add)
        if not uri.endswith(STAGED_SUFFIX):
            # A served model is read with its service's own credentials.
            return None
        access = {LINK_KEY: await stored.signed_link(), AUTHORITIES_KEY: private_authorities(env)}
    except FetchError as error:
        raise UserError(f"--stage: {redact(str(error), env)}") from None
    finally:
        upload.file.close()
    data = {key: text.encode() for key, text in access.items() if text}
    return attached_secret(upload.reference.link_secret_name, data)


def bucket_settings(own: Mapping[str, str], of_job: Mapping[str, str]) -> dict[str, str]:
    """The job's variables outrank the user's own, but for the address: a pod's may lead nowhere here."""
    settings = {**own, **of_job}
    if "AWS_ACCESS_KEY_ID" in of_job and "AWS_SESSION_TOKEN" not in of_job:
        settings.pop("AWS_SESSION_TOKEN", None)
    if address := own.get("AWS_ENDPOINT_URL_S3") or own.get("AWS_ENDPOINT_URL"):
        settings["AWS_ENDPOINT_URL_S3"] = address
    return {name: value.strip() for name, value in settings.items() if value.strip()}
