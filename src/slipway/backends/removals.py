"""The words in which every backend says what it is about to delete."""

from slipway.backends.base import Note


def announce_removal(what: str, note: Note, *, dry_run: bool) -> None:
    note(f"{'would delete' if dry_run else 'deleting'} {what}")
