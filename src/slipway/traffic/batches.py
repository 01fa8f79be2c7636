"""Joins requests of the V1 protocol into batches, and gives each caller its part of the answer.

Instances and predictions stay the bytes that were sent, so no number is rounded on the way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from slipway.kube.objects import Record
from slipway.traffic.conditions import NOT_JSON

DEFAULT_MAX_INSTANCES = 32
DEFAULT_MAX_LATENCY_MS = 5_000
# A batch is sent early rather than grow past this, since servers limit their bodies too.
MAX_BATCH_BYTES = 16 * 2**20
# What a server answers to input that it cannot use. KServe's own servers answer 500.
STATUSES_OF_BAD_INPUT = frozenset((400, 413, 422, 500))

Headers = Sequence[tuple[str, str]]
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ARRAY = msgspec.json.Decoder(list[Raw])
# A batch takes these from its first member. It has any other header only if all its members agree on it.
_OF_THE_FIRST = frozenset(("authorization", "x-slipway-token", "host", "x-request-id"))
# The batch is a new body, and its answer has to be read.
_OF_NO_MEMBER = frozenset(("accept-encoding", "content-length", "content-type", "expect"))


class BatchRule(Record, frozen=True):
    """When a batch is sent: once it is full, or once its first request has waited long enough."""

    max_instances: int = DEFAULT_MAX_INSTANCES
    max_latency_ms: int = DEFAULT_MAX_LATENCY_MS


class BatchFormatError(Exception):
    """A request or an answer is not what the V1 protocol describes."""


@dataclass(frozen=True)
class PredictRequest:
    """One caller's body, taken apart."""

    # The elements of `instances`, with their commas. As a list they could take thirty times the memory.
    instances: bytes
    count: int
    # Its other keys, such as `parameters`, in order. Only requests in which they are equal share a batch.
    options: tuple[tuple[str, bytes], ...]
    size: int

    @classmethod
    def read(cls, body: bytes) -> "PredictRequest":
        try:
            fields = _OBJECT.decode(body)
            array = bytes(fields.pop("instances", b"[]"))
            count = len(_ARRAY.decode(array))
        except NOT_JSON as error:
            raise BatchFormatError(f"the body must be JSON with a list of `instances`: {error}") from None
        if not count:
            raise BatchFormatError("the body has no `instances`")
        options = tuple((key, bytes(fields[key])) for key in sorted(fields))
        return cls(array[1:-1], count, options, len(body))


@dataclass
class Batch:
    """Requests that go to the model as one."""

    rule: BatchRule
    members: list[PredictRequest] = field(default_factory=list)
    instance_count: int = 0
    size: int = 0

    def has_room_for(self, request: PredictRequest) -> bool:
        """No request is split, so an empty batch takes one of any size."""
        if not self.members:
            return True
        fits = self.instance_count + request.count <= self.rule.max_instances
        return fits and self.size + request.size <= MAX_BATCH_BYTES

    def add(self, request: PredictRequest) -> None:
        self.members.append(request)
        self.instance_count += request.count
        self.size += request.size

    @property
    def is_full(self) -> bool:
        return self.instance_count >= self.rule.max_instances


def is_batched(method: str, path: str) -> bool:
    return method == "POST" and unquote(path).endswith(":predict")


def joined_body(members: Sequence[PredictRequest]) -> bytes:
    instances = Raw(b"[%b]" % b",".join(member.instances for member in members))
    options = {key: Raw(value) for key, value in members[0].options}
    return msgspec.json.encode({"instances": instances, **options})


def joined_headers(of_members: Sequence[Headers]) -> list[tuple[str, str]]:
    """The headers of a batch. The model must not treat one caller's instances as another's header asks."""
    each_members = [{(name.lower(), value) for name, value in headers} for headers in of_members]
    agreed = set.intersection(*each_members)
    kept = [
        (name, value)
        for name, value in of_members[0]
        if name.lower() in _OF_THE_FIRST or (name.lower(), value) in agreed
    ]
    kept = [(name, value) for name, value in kept if name.lower() not in _OF_NO_MEMBER]
    return [*kept, ("Content-Type", "application/json")]


def split_answer(body: bytes, members: Sequence[PredictRequest], batch_id: str) -> list[bytes]:
    """Each member's answer. Other keys of the model's answer are left out, since they may describe others."""
    try:
        predictions = _ARRAY.decode(_OBJECT.decode(body)["predictions"])
    except (KeyError, *NOT_JSON):
        raise BatchFormatError("the model's answer is not JSON with a list of `predictions`") from None
    expected = sum(member.count for member in members)
    if len(predictions) != expected:
        raise BatchFormatError(f"the model gave {len(predictions)} predictions for {expected} instances")
    answers = []
    start = 0
    for member in members:
        end = start + member.count
        own = {"message": "", "batchId": batch_id, "predictions": predictions[start:end]}
        answers.append(msgspec.json.encode(own))
        start = end
    return answers
