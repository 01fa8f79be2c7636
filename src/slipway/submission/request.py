"""What a user asks `slipway run` for, whether at the command line or from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slipway.manifests.files import SUFFIXES


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The files or the command to run, and the flags that shape their manifests. See docs/run.md."""

    # Relative paths begin here. It takes the place of the current folder.
    folder: Path
    files: Sequence[str | Path] = ()
    # Without files, it becomes a TrainJob. With files, it replaces the command of their main containers.
    command: Sequence[str] = ()
    cluster: bool = False
    namespace: str | None = None
    # For a command, the training runtime. For files, the runtime that serves every model.
    runtime: str | None = None

    # These apply to a command, and to the main containers in files.
    name: str | None = None
    image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    env_file: Sequence[str | Path] = ()
    workdir: str | Path | None = None
    pip: str | Path | None = None
    stage: str | None = None

    # These apply only to a command.
    nodes: int | None = None
    gpus: int | None = None
    cpu: str | float | None = None
    memory: str | None = None
    retries: int | None = None
    # Each is CLAIM:PATH.
    mount: Sequence[str] = ()
    queue: str | None = None

    @property
    def shapes_manifests(self) -> bool:
        """Whether what is submitted differs from the files as they are written."""
        overrides = (self.command, self.name, self.image, self.env, self.env_file, self.workdir, self.pip)
        return any(overrides)

    def path_to(self, written: str | Path) -> Path:
        return self.folder / Path(written).expanduser()


def files_and_command(files: Sequence[str], words: Sequence[str]) -> tuple[list[str], list[str]]:
    """If only manifests stand in a command's place, they are more files, and there is no command."""
    if all(word == "-" or word.lower().endswith(SUFFIXES) for word in words):
        return [*files, *words], []
    return list(files), list(words)
