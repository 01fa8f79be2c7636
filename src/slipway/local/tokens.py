"""The token that opens a folder's local models, where they ask for authentication.

It is the folder's and not a run's, so that callers outlast a restart, and one service can call another.
"""

import os
import re
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from slipway.errors import UserError
from slipway.local.run_log import open_file
from slipway.local.store import Store

_TOKEN = re.compile(rb"[\w-]{32,200}")
_PRIVATE = stat.S_IRUSR | stat.S_IWUSR


def token_file(store: Store) -> Path:
    return store.root / "token"


def read_token(store: Store) -> str:
    """Empty if there is none, or if another user may know it, as of a file that came with a clone."""
    with suppress(OSError), open_file(token_file(store)) as file:
        found = os.fstat(file.fileno())
        text = file.read(1000).strip()
        is_private = found.st_uid == os.getuid() and not stat.S_IMODE(found.st_mode) & ~_PRIVATE
        if is_private and _TOKEN.fullmatch(text):
            return text.decode()
    return ""


def ensure_token(store: Store) -> str:
    """Return the folder's token, making one first if need be."""
    if token := read_token(store):
        return token
    path = token_file(store)
    try:
        with tempfile.NamedTemporaryFile("w", dir=store.root) as draft:
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            if os.path.lexists(path) and not read_token(store):
                path.unlink()
            # Of two runs that start together, the second takes the first one's token.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; run from another folder") from None
    if token := read_token(store):
        return token
    raise UserError(f"{path} cannot be kept from other users on this file system; run from another folder")
