"""Reads the small text files that flags name: `--env-file` and `--pip`."""

import io
from pathlib import Path

from dotenv.parser import parse_stream

from slipway.errors import UserError
from slipway.submission.variables import check_text, is_variable_name

# Several must fit in one Secret.
_MAX_BYTES = 256 * 1024


def read_text(path: Path, flag: str) -> str:
    """The file's text, with no byte order mark, and with \\n at the end of each line."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{flag} {path}: cannot be read: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise UserError(f"{flag} {path}: it is not UTF-8 text, and may be UTF-16; save it as UTF-8") from None
    if len(text.encode()) > _MAX_BYTES:
        raise UserError(f"{flag} {path}: it is larger than the limit of {_MAX_BYTES // 1024} KiB")
    check_text(text, f"{flag} {path}")
    return text


def read_env_file(path: Path) -> dict[str, str]:
    """Read lines of KEY=VALUE, with quotes, comments and `export`. Nothing in a value is expanded."""
    variables = {}
    for binding in parse_stream(io.StringIO(read_text(path, "--env-file"))):
        if binding.key is None and not binding.error:
            continue
        if binding.key is None or binding.value is None or not is_variable_name(binding.key):
            # A binding begins with the blank lines before it. It is not quoted, since it may hold a secret.
            text = binding.original.string
            line = binding.original.line + text.removesuffix(text.lstrip()).count("\n")
            raise UserError(f"--env-file {path}:{line}: write it as KEY=VALUE, and close any quotes")
        variables[binding.key] = binding.value
    return variables
