"""What a user chose for a local run, beyond what its manifests say."""

from pathlib import Path

import msgspec


class RunChoices(msgspec.Struct, frozen=True, omit_defaults=True):
    """`LocalBackend`'s keyword arguments for what is submitted, each under the same name.

    They are handed to a detached run, and saved so that a run can be resumed.
    """

    # The folders to use for claims, by the claims' names.
    claims: dict[str, Path] = msgspec.field(default_factory=dict)
    # Whether to run images with an engine. None means only if a container has no command.
    containers: bool | None = None
