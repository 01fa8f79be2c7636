"""What the pages ask of a cluster, or of a folder's runs."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from slipway.backends.chat import Opener
from slipway.kube.objects import Pod, RelatedObject, Resource, Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import State, Summary
from slipway.registry.summaries import summarize
from slipway.ui.feed import Feed
from slipway.ui.ttl_cache import TtlCache


class Row(NamedTuple):
    kind: str
    namespace: str
    name: str
    created: datetime | None
    summary: Summary
    # Tells apart a folder's runs of one name.
    run: str = ""


class Listing(NamedTuple):
    rows: list[Row]
    # Kinds that the user may not list.
    withheld: Sequence[str] = ()


class TimelineEvent(NamedTuple):
    time: datetime | None
    title: str
    detail: str = ""
    warning: bool = False


class Detail(NamedTuple):
    outcome: Outcome
    summary: Summary
    replicas: Sequence[str]
    # None where there are none to be had: in a folder, or for want of a right.
    pods: Sequence[Pod] | None = None
    events: Sequence[TimelineEvent] | None = None


class Runtimes(NamedTuple):
    found: Sequence[RelatedObject]
    # The cluster's own could not be read, so the built-in ones stand for them.
    assumed: bool = False


class Backend(Protocol):
    @property
    def place(self) -> str:
        """The cluster's address, or the folder."""

    @property
    def memory(self) -> TtlCache: ...

    async def user(self) -> str:
        """Raises ApiError unless the cluster answers, and accepts the login."""

    async def home(self) -> str:
        """The namespace to work in when none is chosen."""

    async def namespaces(self) -> Sequence[str]:
        """Empty if the user may not list them."""

    async def sees_all_namespaces(self) -> bool: ...

    async def may(self, verb: str, resource: Resource, namespace: str, name: str = "") -> bool:
        """Only to leave out what would be refused. The refusing is the API server's."""

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing:
        """An empty namespace stands for all."""

    async def find(self, kind: str, namespace: str, name: str, run: str) -> Workload | None: ...

    def summary(self, workload: Workload) -> Summary: ...

    async def detail(self, workload: Workload) -> Detail: ...

    async def follow_logs(self, workload: Workload, replica: str, feed: Feed) -> None:
        """Feed the end of the log, and then what is added, until cancelled. No replica stands for all."""

    def whole_log(self, workload: Workload, replica: str) -> AsyncIterator[bytes]: ...

    def opener(self, workload: Workload) -> Opener: ...

    async def runtimes(self, namespace: str) -> Runtimes: ...


def summary_of(workload: Workload) -> Summary:
    summary = summarize(workload)
    return summary._replace(state=State.DELETING) if workload.metadata.deletion_timestamp else summary
