"""The three things that a gateway asks of the world, which a cluster or a local run provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from slipway.traffic.load import LoadTotals
from slipway.traffic.table import AccessRule, Endpoint, GatewayTable, Target


class SeamError(Exception):
    """The other side of a seam could not be reached, or refused. The message is fit for a log."""


class TableSink(Protocol):
    """The part of the gateway that is told what to serve."""

    def set_table(self, table: GatewayTable) -> None:
        """The first call makes the gateway ready, so make it after the first endpoints have been set."""

    def set_endpoints(
        self, service: str, endpoints: Sequence[Endpoint], starting: Sequence[Endpoint] = ()
    ) -> None:
        """Replace the ready and starting pods of a headless Service, which the table need not name yet."""

    def set_problem(self, problem: str) -> None:
        """Say why there is no table yet. It becomes the body of a failed readiness probe."""


class TableSource(Protocol):
    """Where the table and the pods' addresses come from."""

    async def follow(self, sink: TableSink) -> None:
        """Tell the sink of every change, through any outage. If this returns, the gateway shuts down."""


@dataclass(frozen=True)
class DeploymentScale:
    """How many replicas a Deployment is asked to have."""

    replicas: int
    resource_version: str = ""


class Scaler(Protocol):
    """Reads and sets the size of Deployments. Both methods may raise SeamError."""

    async def read(self, deployment: str) -> DeploymentScale: ...

    async def write(self, deployment: str, scale: DeploymentScale) -> bool:
        """Return False, having changed nothing, if the resource version is no longer the current one."""


class TokenVerdict(Enum):
    """The answer about a token. Its value is the HTTP status that the caller gets."""

    ALLOWED = 200
    UNKNOWN_TOKEN = 401
    FORBIDDEN = 403
    UNAVAILABLE = 503


class Reviewer(Protocol):
    """Judges tokens. It is asked for every request, so any cache is its own."""

    async def review(self, token: str, rule: AccessRule) -> TokenVerdict:
        """The token is never empty. This raises nothing, and ends within a time limit."""


@dataclass(frozen=True)
class Seams:
    """One filling of the three seams."""

    backends: TableSource
    scaler: Scaler
    reviewer: Reviewer


class LoadView(Protocol):
    """What the scaling loop sees of the gateway that it runs in."""

    pod_name: str
    table: GatewayTable | None
    # Each is called when a request finds that its target has no ready pod. It must return at once.
    wake_hooks: list[Callable[[Target], None]]

    def endpoints(self, service: str) -> Sequence[Endpoint]:
        """The ready pods of a target's Service, or of the table's `peers_service`."""

    def load(self) -> dict[str, LoadTotals]:
        """This replica's totals, by Deployment. Peers read the same as JSON, at /load on the admin port."""

    def report_wanted(self, target: Target, replicas: int) -> None:
        """Record the loop's latest answer, for the metrics."""

    def report_wake_problem(self, target: Target, problem: str) -> None:
        """While this is not empty, a request that finds no ready pod gets it with a 503, and is not held."""
