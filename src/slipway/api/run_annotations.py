"""The annotations that `slipway run` writes on a job. With them, it needs no field that Kubeflow lacks."""

import re
from typing import NamedTuple

from slipway.api.annotations import PREFIX, Annotation

_DIGEST = "[0-9a-f]{64}"
# The fetcher would unpack a name that ends in .tar.gz, by its rules for models, which allow no links.
STAGED_SUFFIX = ".workdir"
# A service's storageUri may be this scheme and a reference to Secrets, which then hold its model.
ARCHIVE_SCHEME = "archive"
_IN_SECRETS = re.compile(rf"sha256:({_DIGEST})/([1-9][0-9]?)")
_IN_BUCKET = re.compile(rf"[a-z0-9]+://[^$]+/({_DIGEST})\{STAGED_SUFFIX}")

WORKDIR = Annotation(
    f"{PREFIX}workdir",
    f"{_IN_SECRETS.pattern}|{_IN_BUCKET.pattern}|(?s:/.*)",
    "remove it, and let `slipway run --workdir` write it",
)
# A path within the folder, or IN_SECRET and the name of a Secret that has the key REQUIREMENTS_KEY.
PIP = Annotation(f"{PREFIX}pip", ".+", "name a requirements file within the job's folder")
IN_SECRET = "secret:"
REQUIREMENTS_KEY = "requirements.txt"
POD_SECURITY = Annotation(f"{PREFIX}pod-security", "restricted", "write restricted, or remove it")
# The flags that the job was made with, as JSON. Nothing in a pod depends on it.
FLAGS = Annotation(f"{PREFIX}flags", r"\{.*\}", "remove it")
# For every kind of job.
RUN_ANNOTATIONS = (WORKDIR, PIP, POD_SECURITY, FLAGS)
# Only for a TrainJob, since the other kinds have a backoffLimit.
RETRIES = Annotation(f"{PREFIX}retries", "[0-9]{1,6}", "write a whole number, such as 3")

# On a service that `slipway serve` has named by itself: a digest of the source that the name was made from.
NAMED_AFTER_LABEL = f"{PREFIX}named-after"
# Marks a Secret that the workloads which were submitted with it are to own.
ATTACHED_LABEL = f"{PREFIX}attached"
ARCHIVE_TYPE = f"{PREFIX}archive"
PART_KEY = "part"
# The manager of a runtime patch that applies to every replicated job that trains, whatever its name.
RUN_MANAGER = f"{PREFIX}run"


class ArchiveReference(NamedTuple):
    """Where a packed folder is kept: in a number of Secrets, or at a URI."""

    digest: str
    parts: int = 0
    uri: str = ""

    @classmethod
    def parse(cls, text: str) -> "ArchiveReference | None":
        if found := _IN_SECRETS.fullmatch(text):
            return cls(found[1], int(found[2]))
        if found := _IN_BUCKET.fullmatch(text):
            return cls(found[1], uri=text)
        return None

    def __str__(self) -> str:
        return self.uri or f"sha256:{self.digest}/{self.parts}"

    @property
    def secret_names(self) -> list[str]:
        return [f"slipway-{self.digest[:32]}-{index}" for index in range(self.parts)]

    @property
    def link_secret_name(self) -> str:
        """The Secret that holds a signed link to a staged archive."""
        return f"slipway-{self.digest[:32]}-link"
