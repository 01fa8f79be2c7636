"""python -m slipway.storage.staged URI DOWNLOADS LINK_FOLDER DIGEST FOLDER

Fetches a job's folder from the bucket that `--stage` named, and unpacks it.
"""

import asyncio
import os
import shutil
import tarfile
from pathlib import Path

from slipway.storage.errors import FetchError
from slipway.storage.fetch import fetch_all
from slipway.storage.program import run_to_the_end
from slipway.storage.report import say
from slipway.storage.workdir import unpack

# The files that LINK_FOLDER may hold.
LINK_KEY = "link"
AUTHORITIES_KEY = "ca.crt"


def fetch_and_unpack(arguments: list[str]) -> None:
    uri, downloads, link_folder, digest, folder = arguments
    download = Path(downloads, "archive")
    link = Path(link_folder, LINK_KEY)
    authorities = Path(link_folder, AUTHORITIES_KEY)
    if authorities.exists():
        os.environ["AWS_CA_BUNDLE"] = str(authorities)
    if not (link.exists() and _follow(link, download)):
        asyncio.run(fetch_all([(uri, download)]))
    # The job's image may have another user, who must be able to write here.
    os.umask(0)
    try:
        unpack([str(file) for file in download.glob("[!.]*")], digest, folder, [])
    except (OSError, ValueError, EOFError, tarfile.TarError) as error:
        raise FetchError(f"cannot unpack the job's folder: {error}") from error
    shutil.rmtree(download)


def _follow(link: Path, download: Path) -> bool:
    """A signed link needs no credentials. But it expires, and its address may be one that no pod reaches."""
    try:
        asyncio.run(fetch_all([(link.read_text(), download)]))
    except FetchError as error:
        say(f"The signed link does not work ({error}); trying the job's own credentials")
        return False
    return True


if __name__ == "__main__":
    run_to_the_end(fetch_and_unpack)
