"""Chooses the files of a folder that travel: what git would add, less what `.slipwayignore` names."""

import codecs
import os
import shutil
import stat
import subprocess
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from slipway.errors import UserError

IGNORE_FILE = ".slipwayignore"
# Where re2 or Hyperscan is installed, pathspec would choose it, and fail at a name that is not UTF-8.
_patterns = partial(GitIgnoreSpec.from_lines, backend="simple")
# No rule brings these back.
_NEVER = _patterns([".git", ".slipway", ".envrc"])
_NEVER_FILES = _patterns([".env", ".env.*", "*.env"])
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
# Running the program here rewrites these, and an unchanged folder would then look changed.
_CACHES = ("__pycache__/", ".ipynb_checkpoints/", ".DS_Store")


class FolderEntry(NamedTuple):
    """A file, a link or a subfolder that travels."""

    # Within the folder, with / between its steps.
    name: str
    mode: int
    size: int


class _Rules(NamedTuple):
    """The patterns of one ignore file, and the folder that they are relative to, with a / at its end."""

    base: str
    patterns: GitIgnoreSpec


def walk(folder: Path, left_out: Collection[Path] = ()) -> Iterator[FolderEntry]:
    """Yield what travels, the shallowest first. `folder` and the paths in `left_out` must be resolved."""
    repository = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    tracked = _tracked_though_ignored(folder) if repository else set()
    never = set(map(str, left_out))
    # Each subfolder waits with git's rules and ours, and with whether git ignores all of it.
    pending: deque[tuple[Path, list[_Rules], list[_Rules], bool]] = deque()
    pending.append((folder, _inherited_rules(folder, repository), [], False))
    while pending:
        current, of_git, ours, all_ignored = pending.popleft()
        of_git = [*of_git, *_read_rules(current / ".gitignore", current)]
        ours = [*ours, *_read_rules(current / IGNORE_FILE, current)]
        for entry in _entries_of(current):
            if entry.path in never or _never_travels(entry):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            path = f"{entry.path}/" if is_folder else entry.path
            name = Path(entry.path).relative_to(folder).as_posix()
            ignored = _verdict(ours, path)
            if ignored:
                continue
            if ignored is None:
                ignored = all_ignored or bool(_verdict(of_git, path))
            if ignored and name not in tracked:
                continue
            status = entry.stat(follow_symlinks=False)
            if is_folder:
                pending.append((Path(entry.path), of_git, ours, ignored))
                yield FolderEntry(name, status.st_mode, 0)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield FolderEntry(name, status.st_mode, status.st_size)


def _entries_of(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except OSError as error:
        raise unreadable(folder, error) from None


def unreadable(path: Path, error: OSError) -> UserError:
    return UserError(f"{path} cannot be read: {error.strerror}; mend that, or name it in {IGNORE_FILE}")


def _never_travels(entry: os.DirEntry[str]) -> bool:
    if _NEVER.match_file(entry.name):
        return True
    if entry.is_dir(follow_symlinks=False):
        return any(os.path.exists(os.path.join(entry.path, marker)) for marker in _ENVIRONMENT_MARKERS)
    return _NEVER_FILES.match_file(entry.name)


def _verdict(rules: Sequence[_Rules], path: str) -> bool | None:
    """Whether the path is ignored. The deepest file that mentions it decides. None if none does."""
    for base, patterns in reversed(rules):
        verdict = patterns.check_file(path.removeprefix(base)).include
        if verdict is not None:
            return verdict
    return None


def _read_rules(file: Path, base: Path) -> list[_Rules]:
    if not os.path.isfile(file):
        return []
    try:
        # As the names are, so that the two match byte for byte in any locale.
        text = os.fsdecode(file.read_bytes().removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}; check its permissions") from None
    if "\0" in text:
        # Read as it is, it would ignore nothing, and files that should stay here would travel.
        raise UserError(f"{file} is not UTF-8 text, and may be UTF-16; save it as UTF-8")
    try:
        return [_Rules(os.path.join(base, ""), _patterns(text.splitlines()))]
    except ValueError as error:
        raise UserError(f"{file}: {error}; mend that line") from None


def _inherited_rules(folder: Path, repository: Path | None) -> list[_Rules]:
    """The rules that apply from outside the folder, the weakest first."""
    caches = [_Rules(os.path.join(folder, ""), _patterns(_CACHES))]
    if repository is None:
        return caches
    configuration = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    personal = _git(folder, "config", "--path", "core.excludesFile").strip() or f"{configuration}/git/ignore"
    exclude = _git(repository, "rev-parse", "--git-path", "info/exclude").strip() or ".git/info/exclude"
    rules = [*_read_rules(Path(personal), repository), *_read_rules(repository / exclude, repository)]
    for parent in reversed(folder.parents):
        if parent.is_relative_to(repository):
            rules += _read_rules(parent / ".gitignore", parent)
    # A scratch folder that its repository ignores is a project of its own.
    if folder != repository and _verdict(rules, f"{folder}/"):
        return caches
    return caches + rules


def _tracked_though_ignored(folder: Path) -> set[str]:
    """The files that were added with `git add --force`, and the subfolders that lead to them."""
    names = _git(folder, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")
    paths = [PurePosixPath(name) for name in names if name]
    return {str(step) for path in paths for step in (path, *path.parents)}


def _git(folder: Path, *arguments: str) -> str:
    """What git prints. Empty if it is not installed, or has nothing to say."""
    if not shutil.which("git"):
        return ""
    result = subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return os.fsdecode(result.stdout) if result.returncode == 0 else ""
