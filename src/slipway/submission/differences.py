"""Finds what sets each run apart from the other runs of its program, for `slipway list`."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from slipway.api.run_annotations import FLAGS
from slipway.kube.objects import Json, Workload
from slipway.registry.kinds import SERVING_KINDS
from slipway.storage.report import redact
from slipway.submission.flags import HIDDEN, without_secrets
from slipway.submission.variables import looks_secret

# Where a spec holds the containers that run a user's program. Other keys lead to sidecars or probes.
_ON_THE_WAY = re.compile(r"\w+ReplicaSpecs|[A-Z]\w*|template|spec|trainer|predictor|model")
_PROGRAM = re.compile(r".*\.(py|sh|ipynb|R|jl)")
_BEFORE_A_SCRIPT = re.compile(r"-[a-z]*c")
_FLAG = re.compile(r"--?[A-Za-z]")
# The flags of `slipway run` that are compared. `code` is the digest of the folder that was sent.
_COMPARED_FLAGS = ("nodes", "gpus", "cpu", "memory", "image", "code")
# Of a script that is written into a manifest, only the beginning is compared.
_MAX_WORDS = 200
_MAX_SCRIPT_LENGTH = 2000

# From what a setting is known by, to how it is shown.
_Choices = dict[str, str]


def differences(workloads: Sequence[Workload]) -> list[list[str]]:
    """For each workload, those of its arguments and variables that not every run of its program has."""
    described = [_describe(workload) for workload in workloads]
    runs_of: defaultdict[tuple[str, ...], list[_Choices]] = defaultdict(list)
    for program, choices in described:
        runs_of[program].append(choices)
    shared = {
        program: set.intersection(*(set(choices.items()) for choices in runs))
        for program, runs in runs_of.items()
    }
    return [
        [shown for key, shown in choices.items() if (key, shown) not in shared[program]]
        for program, choices in described
    ]


def differences_among(workloads: Sequence[Workload]) -> list[list[str]]:
    """As `differences`, for runs that someone has chosen to compare, whatever their programs."""
    described = [_describe(workload)[1] for workload in workloads]
    return [
        [shown for key, shown in choices.items() if any(other.get(key) != shown for other in described)]
        for choices in described
    ]


def _describe(workload: Workload) -> tuple[tuple[str, ...], _Choices]:
    """Return what makes two runs comparable, and this one's choices. Its spec may be invalid."""
    containers = list(_containers(workload.spec))
    words = next(filter(None, map(_words_of, containers)), [])
    choices = _arguments(words)
    for container in containers:
        choices = dict(_variables(container)) | choices
    choices |= _recorded_flags(workload)
    # One server serves any number of unrelated models, so a service is compared only with its own other runs.
    program = "" if workload.kind in SERVING_KINDS else _program(words)
    return (workload.kind, workload.metadata.namespace, program or workload.metadata.name), choices


def _containers(value: Any) -> Iterator[Json]:
    if not isinstance(value, dict):
        return
    if value.keys() & {"command", "args", "env"}:
        yield value
    yield from _items(value.get("containers"), dict)[:1]
    for key, inner in value.items():
        if _ON_THE_WAY.fullmatch(key):
            yield from _containers(inner)


def _items(value: Any, kind: type) -> list[Any]:
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def _words_of(container: Json) -> list[str]:
    """The command line, with a shell's script split too, so that a secret inside one is recognized."""
    written = [*_items(container.get("command"), str), *_items(container.get("args"), str)]
    words: list[str] = []
    for previous, word in zip(["", *written], written, strict=False):
        words += _split(word) if _BEFORE_A_SCRIPT.fullmatch(previous) else [word]
    return [redact(word, {}) for word in without_secrets(words[:_MAX_WORDS])]


def _split(script: str) -> list[str]:
    """Its words, up to a quote that is not closed."""
    words: list[str] = []
    lexer = shlex.shlex(script[:_MAX_SCRIPT_LENGTH], posix=True)
    lexer.whitespace_split = True
    with suppress(ValueError):
        words.extend(lexer)
    return words


def _program(words: Sequence[str]) -> str:
    for previous, word in zip(["", *words], words, strict=False):
        if _PROGRAM.fullmatch(word) or previous == "-m":
            return word
    return words[0] if words else ""


def _arguments(words: Sequence[str]) -> _Choices:
    """Read `--flag value`, `--flag=value` and `name=value` by their names, and the rest by their places."""
    choices: _Choices = {}
    flag = ""
    for word in words:
        name, equals, _ = word.partition("=")
        if _FLAG.match(word) or (equals and not flag):
            choices[name] = word
            flag = "" if equals else word
        elif flag:
            choices[flag] = f"{flag}={word}"
            flag = ""
        else:
            choices[f"word {sum(key.startswith('word ') for key in choices)}"] = word
    return choices


def _variables(container: Json) -> Iterator[tuple[str, str]]:
    for variable in _items(container.get("env"), dict):
        name = str(variable.get("name"))
        value = str(variable.get("value", ""))
        if "valueFrom" in variable or looks_secret(name, value):
            value = HIDDEN
        yield f"${name}", f"{name}={redact(value, {})}"


def _recorded_flags(workload: Workload) -> _Choices:
    with suppress(ValueError, TypeError, RecursionError):
        flags = dict(json.loads(workload.metadata.annotations.get(FLAGS.key, "{}")))
        return {f"flag {name}": f"{name}={flags[name]}" for name in _COMPARED_FLAGS if name in flags}
    return {}
