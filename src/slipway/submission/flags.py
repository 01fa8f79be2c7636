"""The record of the flags that a job was made with, from which `list` shows what differed between runs."""

import json
from collections.abc import Sequence

from slipway.errors import shortened
from slipway.kube.objects import Json
from slipway.submission.request import RunRequest
from slipway.submission.variables import JobVariables, looks_secret

HIDDEN = "***"
# All of an object's annotations must fit in 256 KiB.
_LONGEST_VALUE = 200
_MAX_VALUES = 40


def record_of(request: RunRequest, variables: JobVariables, digest: str = "") -> str:
    """One line of JSON, with a key for each flag that was given. `digest` is that of the packed folder."""
    env = {name: shortened(value, _LONGEST_VALUE) for name, value in variables.shown.items()}
    env |= dict.fromkeys(variables.secret, HIDDEN)
    flags: Json = {
        "command": without_secrets(request.command)[:_MAX_VALUES],
        "env": dict(list(env.items())[:_MAX_VALUES]),
        "image": request.image,
        "runtime": request.runtime,
        "nodes": request.nodes,
        "gpus": request.gpus,
        "cpu": request.cpu,
        "memory": request.memory,
        "retries": request.retries,
        "queue": request.queue,
        "mount": list(request.mount),
        "pip": request.pip and str(request.pip),
        "code": digest[:8],
    }
    return json.dumps({flag: value for flag, value in flags.items() if value})


def without_secrets(command: Sequence[str]) -> list[str]:
    """Hide what follows a flag such as --api-key."""
    words = []
    previous = ""
    for word in command:
        name, equals, value = word.partition("=")
        follows_a_secret_flag = (
            previous.startswith("-") and "=" not in previous and looks_secret(previous, "")
        )
        if follows_a_secret_flag or looks_secret("", name):
            words.append(HIDDEN)
        elif equals and looks_secret(name, value):
            words.append(shortened(f"{name}={HIDDEN}", _LONGEST_VALUE))
        else:
            words.append(shortened(word, _LONGEST_VALUE))
        previous = word
    return words
