"""What a local run and its gateway tell each other: one record to a line, as JSON, over a Unix socket."""

import msgspec

from slipway.kube.objects import Record
from slipway.traffic.table import Endpoint, GatewayTable

LONGEST_LINE = 16 * 2**20


class RunState(Record, frozen=True):
    """All that the gateway knows of the run. It is sent whole, whenever any of it changes."""

    table: GatewayTable
    # The ready pods, by headless Service.
    endpoints: dict[str, list[Endpoint]]
    # By Deployment.
    replicas: dict[str, int]
    # The one token that is accepted, if the table asks for any.
    token: str = ""


class ResizeOrder(Record, frozen=True):
    """The gateway's wish for the size of one Deployment."""

    deployment: str
    replicas: int


def as_line(record: RunState | ResizeOrder) -> bytes:
    return msgspec.json.encode(record) + b"\n"
