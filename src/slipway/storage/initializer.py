"""python -m slipway.storage.initializer model|dataset DEST, with the variables of Kubeflow's initializers."""

import os
from collections.abc import MutableMapping
from pathlib import Path

from slipway.storage.errors import FetchError
from slipway.storage.names import TRAINABLE
from slipway.storage.program import run
from slipway.storage.report import say

_OUR_NAMES = {
    "ACCESS_TOKEN": "HF_TOKEN",
    "IGNORE_PATTERNS": "STORAGE_IGNORE_PATTERNS",
    "ENDPOINT": "AWS_ENDPOINT_URL_S3",
    "ACCESS_KEY_ID": "AWS_ACCESS_KEY_ID",
    "SECRET_ACCESS_KEY": "AWS_SECRET_ACCESS_KEY",
    "REGION": "AWS_REGION",
}


def pairs(arguments: list[str], env: MutableMapping[str, str] = os.environ) -> list[tuple[str, Path]]:
    """The source and folder to fetch. Also copies Kubeflow's variables in `env` to the names that we read."""
    if len(arguments) != 2 or arguments[0] not in ("model", "dataset"):
        raise FetchError("expected: python -m slipway.storage.initializer model|dataset DEST")
    what = arguments[0]
    uri = env.get("STORAGE_URI", "")
    if not uri:
        say(f"No {what} is asked for, so there is nothing to fetch")
        return []
    if "ROLE_ARN" in env:
        raise FetchError("ROLE_ARN is not honoured; give the pod's service account that role, or use keys")
    env.update({ours: env[theirs] for theirs, ours in _OUR_NAMES.items() if theirs in env})
    if uri.startswith("hf://") and what == "model":
        env.setdefault("STORAGE_ALLOW_PATTERNS", ",".join(TRAINABLE))
    elif uri.startswith("hf://"):
        # What follows the repository's name tells the trainer where to look; all of it is fetched.
        path, colon, revision = uri.removeprefix("hf://").removeprefix("datasets/").partition(":")
        uri = f"hf://datasets/{'/'.join(path.split('/')[:2])}{colon}{revision}"
    return [(uri, Path(arguments[1]))]


if __name__ == "__main__":
    run(pairs)
