"""What the pages need beyond a `Backend`: who the user is, their rights, and lists that stay current."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, Protocol

from slipway.backends.base import Backend
from slipway.kube.objects import RelatedObject, Resource, Workload
from slipway.kube.pods import Pod
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.ui.ttl_cache import TtlCache

if TYPE_CHECKING:
    from slipway.ui.cluster_view import ClusterView


class Row(NamedTuple):
    """One workload in the list of jobs or of models."""

    kind: str
    namespace: str
    name: str
    created: datetime | None
    summary: Summary
    # The UID that tells apart a folder's runs of one name. Empty on a cluster.
    run: str = ""


class Listing(NamedTuple):
    """The workloads that the user may see, and the kinds that they may not list."""

    rows: list[Row]
    withheld: Sequence[str] = ()


class TimelineEvent(NamedTuple):
    """Something that happened to a workload: a Kubernetes Event, or a moment taken from its status."""

    time: datetime | None
    # For an Event, its reason and its message.
    title: str
    detail: str = ""
    warning: bool = False


class Detail(NamedTuple):
    """What the page of one workload shows besides the workload itself."""

    outcome: Outcome
    summary: Summary
    replicas: Sequence[str]
    # None in a folder, which keeps neither, and for a user who may not list them.
    pods: Sequence[Pod] | None = None
    events: Sequence[TimelineEvent] | None = None


class Runtimes(NamedTuple):
    """The serving runtimes that a namespace can use."""

    found: Sequence[RelatedObject]
    # The cluster's own could not be read, so the built-in ones stand for them.
    assumed: bool = False


class View(Protocol):
    """One user's view of a cluster, or of a folder's runs. An empty namespace stands for all of them."""

    @property
    def backend(self) -> Backend:
        """Where workloads, logs and models come from, as they do for the command line."""

    @property
    def cluster(self) -> "ClusterView | None":
        """This same view, for the pages that only a cluster has. None for a folder."""

    @property
    def place(self) -> str:
        """The cluster's address, or the folder."""

    @property
    def cache(self) -> TtlCache:
        """For answers that belong to this user."""

    async def user(self) -> str:
        """Return the user's name. Raises ApiError unless the cluster answers, and accepts the login."""

    async def default_namespace(self) -> str:
        """The namespace to work in when none is chosen."""

    async def namespaces(self) -> Sequence[str]:
        """Empty if the user may not list them."""

    async def sees_all_namespaces(self) -> bool: ...

    async def may(self, verb: str, resource: Resource, namespace: str, name: str = "") -> bool:
        """Whether the user has a right. Pages ask only to hide buttons: it is the API server that refuses."""

    async def may_read_logs(self, namespace: str) -> bool: ...

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing: ...

    def summary(self, workload: Workload) -> Summary: ...

    async def detail(self, workload: Workload) -> Detail: ...

    async def runtimes(self, namespace: str) -> Runtimes: ...
