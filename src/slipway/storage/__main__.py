"""python -m slipway.storage SOURCE DEST [SOURCE DEST ...], as KServe calls a storage initializer."""

from pathlib import Path

from slipway.storage.errors import FetchError
from slipway.storage.program import run

_USAGE = "python -m slipway.storage SOURCE DEST [SOURCE DEST ...]"


def pairs(arguments: list[str]) -> list[tuple[str, Path]]:
    if arguments in (["-h"], ["--help"]):
        print(f"usage: {_USAGE}\n\nFetch each model into its folder.", flush=True)
        return []
    if not arguments or len(arguments) % 2 or not all(arguments):
        raise FetchError(f"expected pairs of arguments: {_USAGE}")
    return [(source, Path(folder)) for source, folder in zip(arguments[::2], arguments[1::2], strict=True)]


if __name__ == "__main__":
    run(pairs)
