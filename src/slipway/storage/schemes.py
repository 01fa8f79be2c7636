"""The URI schemes that Slipway can fetch. The serving planner reads this too, so it must do no I/O.

To add a scheme:

1. Write a module with a `locate` function that returns a `Snapshot`, which transfer.py's `snapshot_of` makes
   of `RemoteFile`s. For an object store that obstore supports, a `from_uri` function is enough; see gcs.py.
2. Add a member to `SourceKind`, and the scheme to `SCHEMES`.
3. Call the module from `locate` in sources.py. mypy reports a kind that has no case there.
4. If it needs a Secret, teach `FetcherAccess.add_secret` in serving/model_sources/credentials.py its keys.
5. List it in docs/storage.md, and in the hint in ui/templates/deploy.html.

pvc:// is not here, because a claim is mounted and never fetched: see serving/model_sources/attach.py.
"""

import re
from enum import StrEnum


class SourceKind(StrEnum):
    """A kind of place that holds models. One module of this package reads each."""

    FILE = "file"
    S3 = "s3"
    GCS = "gs"
    HUB = "hf"
    IMAGE = "oci"
    WEB = "web"
    # Has no scheme of its own. It is an https:// URL, recognized by its host.
    AZURE = "azure"
    # A path in the bucket that a service's `storage:` names. Its URI begins with BUCKET_PLACEHOLDER.
    CONNECTION = "storage"


# Messages list the schemes in this order.
SCHEMES = {
    "s3": SourceKind.S3,
    "gs": SourceKind.GCS,
    "hf": SourceKind.HUB,
    "http": SourceKind.WEB,
    "https": SourceKind.WEB,
    "file": SourceKind.FILE,
    "oci": SourceKind.IMAGE,
    "oci+native": SourceKind.IMAGE,
}

# What KServe puts before `storage.path`, in place of the scheme and the bucket that only a Secret holds.
BUCKET_PLACEHOLDER = "<scheme-placeholder>://"
# The variable that tells the fetcher, in JSON, which Secret each of its credentials comes from.
ORIGINS = "SLIPWAY_ORIGINS"

_AZURE_FILES_OR_GIT = re.compile(r"https?://([^/]*\.file\.(core|storage)\.|[^?]*\.git/?$)")


def has_known_scheme(uri: str) -> bool:
    """A bare path counts, as a file."""
    scheme, separator, _ = uri.partition("://")
    return not separator or scheme in SCHEMES


def can_fetch(uri: str) -> bool:
    """Azure Files and git repositories have https:// URLs, but are not plain downloads."""
    return has_known_scheme(uri) and not _AZURE_FILES_OR_GIT.match(uri)
