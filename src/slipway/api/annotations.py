"""The `slipway.dev/` annotations. Typed clients drop spec fields that they do not know, but keep these."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slipway.errors import FieldPath, Problem, closest, quoted

PREFIX = "slipway.dev/"


class Annotation(NamedTuple):
    """An annotation that Slipway reads: its key, the values that it allows, and the advice for any other."""

    key: str
    pattern: str
    remedy: str


SERVICES = Annotation(f"{PREFIX}services", "shared|per-replica", "write shared or per-replica")
AFTER = Annotation(
    f"{PREFIX}after", r"[A-Za-z]+Job/[a-z0-9][-a-z0-9.]*", "write KIND/NAME, as in PyTorchJob/train"
)
LOCAL_PORT = Annotation(
    f"{PREFIX}local-port",
    "[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]",
    "write a number up to 65535, such as '8000'",
)
_DURATION = r"(?=.*[1-9])([0-9]{1,4}d)?([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,9}s)?"
_DURATION_REMEDY = "write a time such as 90s, 10m or 1h30m"
NO_LIMIT = "none"
RESTART = Annotation(f"{PREFIX}restart", "gang|replica", "write gang or replica")
START_TIMEOUT = Annotation(f"{PREFIX}start-timeout", f"{_DURATION}|{NO_LIMIT}", _DURATION_REMEDY)
STALL_TIMEOUT = Annotation(f"{PREFIX}stall-timeout", f"{_DURATION}|{NO_LIMIT}", _DURATION_REMEDY)
JUDGE_BY = Annotation(f"{PREFIX}judge-by", "pod|main-container", "write pod or main-container")
LINGER = Annotation(
    f"{PREFIX}linger",
    f"{_DURATION}|0[hms]?",
    "write a time such as 90s or 1h, or 0s not to wait; with `cleanPodPolicy: None` no pod is ever stopped",
)
TTL = Annotation(
    f"{PREFIX}ttl",
    f"{_DURATION}|0[dhms]?|{NO_LIMIT}",
    f"write a time with its unit, such as 90s, 12h or 7d, or {NO_LIMIT} to keep the job",
)
_NAMES_FOR_TTL = re.compile("ttl|time.?to.?live", re.IGNORECASE)
HOLD_TIMEOUT = Annotation(f"{PREFIX}hold-timeout", _DURATION, _DURATION_REMEDY)
BALANCE = Annotation(f"{PREFIX}balance", "fewest|prefix", "write fewest or prefix")
GATEWAY_REPLICAS = Annotation(f"{PREFIX}gateway-replicas", "[1-9][0-9]?", "write a number from 1 to 99")
_SWITCH = r"(--?[A-Za-z][-\w.]*|[A-Za-z_]\w*)"
LISTEN_ON = Annotation(
    f"{PREFIX}listen-on",
    f" *{_SWITCH}( *, *{_SWITCH}){{0,9}} *",
    "name flags or variables with commas between them, as in --host or MLSERVER_HOST, or write none",
)
TLS_SECRET = Annotation(f"{PREFIX}tls-secret", r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", "name a Secret")
# Those for which an operator may set a default.
JOB_OPTIONS = (SERVICES, RESTART, START_TIMEOUT, STALL_TIMEOUT, JUDGE_BY, LINGER, TTL)
# KServe's and Open Data Hub's, such as a hardware profile or a connection. Only services honour any.
_FOR_SERVING = re.compile(r"([^/]+\.)?(kserve|opendatahub)\.io/")


def seconds_in(duration: str) -> int | None:
    """Read a time such as 1h30m. None if it is no such time, or is zero."""
    if not re.fullmatch(_DURATION, duration):
        return None
    return sum(
        int(count) * {"d": 86400, "h": 3600, "m": 60, "s": 1}[unit]
        for count, unit in re.findall(r"([0-9]+)(.)", duration)
    )


def predecessor(annotations: Mapping[str, str]) -> tuple[str, str] | None:
    """The kind and name of the job that a workload comes after."""
    kind, _, name = annotations.get(AFTER.key, "").partition("/")
    return (kind, name) if name else None


def check_annotations(annotations: Mapping[str, str], honoured: Sequence[Annotation]) -> Iterator[Problem]:
    """Refuse a bad value of an `honoured` annotation, and warn of any other key that begins as ours do."""
    known = {each.key: each for each in honoured}
    for key, value in annotations.items():
        path = ("metadata", "annotations", key)
        if key in known and not re.fullmatch(known[key].pattern, value):
            yield Problem(path, f"{quoted(value)} is not allowed", known[key].remedy)
        elif key.startswith(PREFIX) and key not in known:
            is_other_name = TTL.key in known and _NAMES_FOR_TTL.match(key.removeprefix(PREFIX))
            match = TTL.key if is_other_name else closest(key, known, cutoff=0.9)
            remedy = f"did you mean {match!r}?" if match else "remove it"
            yield Problem(path, "has no effect on this kind in this version of Slipway", remedy, warning=True)


def check_job_annotations(
    annotations: Mapping[str, str], honoured: Sequence[Annotation]
) -> Iterator[Problem]:
    """Apply `check_annotations`, and warn of the annotations that only a service honours."""
    yield from check_annotations(annotations, honoured)
    for key in filter(_FOR_SERVING.match, annotations):
        yield Problem(("metadata", "annotations", key), "has no effect on a job", "remove it", warning=True)


def check_pod_annotations(annotations: Mapping[str, str], path: FieldPath) -> Iterator[Problem]:
    """Warn of annotations on a job's pod template that have no effect there."""
    for key in annotations:
        if key.startswith(PREFIX):
            remedy = "move it to the job's own metadata"
            yield Problem((*path, key), "has no effect on a pod", remedy, warning=True)
        elif _FOR_SERVING.match(key):
            yield Problem((*path, key), "has no effect on a job", "remove it", warning=True)
