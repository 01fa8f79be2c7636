"""The CloudEvents in which the logger reports a request and its answer, in version 1.0's binary mode."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec import field

from slipway.kube.objects import Record

# An answer is copied as it passes, up to this size.
MAX_LOGGED_ANSWER_BYTES = 2**20
# These are never logged, even if they are listed.
SECRET_HEADERS = frozenset(("authorization", "proxy-authorization", "x-slipway-token", "cookie"))
_EMPTY_EVENT_BYTES = 1024
_TYPE = "org.kubeflow.serving.inference."
_DESCRIBING_THE_BODY = ("content-type", "content-encoding")
# A sink refuses an event whose headers are odd or long, and no caller's header may keep it out of the log.
_PLAIN_VALUE = re.compile(r"[ -~]{1,256}")
_MAX_METADATA_VALUES = 4
_MAX_METADATA_CHARACTERS = 256


class LogRule(Record, frozen=True):
    """Where a component's requests and answers are reported, and what each event says of their origin."""

    url: str
    service: str
    namespace: str
    component: str
    logs_requests: bool = True
    logs_answers: bool = True
    metadata_headers: tuple[str, ...] = ()
    annotations: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LogEvent:
    """A POST for the sink."""

    headers: dict[str, str]
    body: bytes

    @property
    def size(self) -> int:
        """About the memory that it takes."""
        return _EMPTY_EVENT_BYTES + len(self.body) + sum(map(len, self.headers.values()))


def is_logged(method: str) -> bool:
    """Other methods ask for health, metrics and metadata, and carry no inference."""
    return method not in ("GET", "HEAD", "OPTIONS")


def is_usable_id(written: str) -> bool:
    return _PLAIN_VALUE.fullmatch(written) is not None


def shared_attributes(
    rule: LogRule, event_id: str, source: str, request_headers: Iterable[tuple[str, str]]
) -> dict[str, str]:
    """The headers that a request's event and its answer's both have."""
    listed = {name.lower(): name for name in rule.metadata_headers if name.lower() not in SECRET_HEADERS}
    metadata: dict[str, list[str]] = {}
    for name, value in request_headers:
        if name.lower() in listed:
            values = metadata.setdefault(listed[name.lower()], [])
            if len(values) < _MAX_METADATA_VALUES:
                values.append(value[:_MAX_METADATA_CHARACTERS])
    attributes = {
        "Ce-Specversion": "1.0",
        "Ce-Id": event_id,
        "Ce-Source": source,
        "Ce-Inferenceservicename": rule.service,
        "Ce-Namespace": rule.namespace,
        "Ce-Component": rule.component,
        # KServe fills this from a label that nothing sets, and consumers expect the attribute.
        "Ce-Endpoint": "",
        "Ce-Metadata": _as_header(metadata),
    }
    if rule.annotations:
        attributes["Ce-Annotations"] = _as_header(rule.annotations)
    return attributes


def request_event(
    shared: Mapping[str, str], headers: Iterable[tuple[str, str]], body: bytes, now: datetime
) -> LogEvent:
    return LogEvent({**shared, **_own_attributes("request", headers, now)}, body)


def answer_event(
    shared: Mapping[str, str],
    status: int,
    headers: Iterable[tuple[str, str]],
    body: bytes,
    now: datetime,
    *,
    is_cut: bool,
) -> LogEvent:
    attributes = {**shared, **_own_attributes("response", headers, now), "Ce-Statuscode": str(status)}
    if is_cut:
        attributes["Ce-Truncated"] = "true"
    return LogEvent(attributes, body)


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _own_attributes(event_type: str, headers: Iterable[tuple[str, str]], now: datetime) -> dict[str, str]:
    described = {
        name.title(): value
        for name, value in headers
        if name.lower() in _DESCRIBING_THE_BODY and _PLAIN_VALUE.fullmatch(value)
    }
    if described.get("Content-Type", "").lower().startswith("application/cloudevents"):
        # A sink would take the body for the event itself, and ignore our attributes.
        described["Content-Type"] = "application/json"
    return {"Ce-Type": _TYPE + event_type, "Ce-Time": timestamp(now), **described}


def _as_header(value: Mapping[str, object]) -> str:
    """JSON in ASCII. Some readers undo percent-encoding and some do not, so it has no percent sign."""
    return json.dumps(value, separators=(",", ":")).replace("%", "\\u0025")
