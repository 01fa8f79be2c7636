"""What a kind must provide for the backends and commands to handle it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from slipway.errors import FieldPath, Problem
from slipway.kube.objects import Json, Resource, Workload
from slipway.kube.schema import Schema
from slipway.planning.observed import Observed
from slipway.planning.plan import Plan
from slipway.planning.summary import Summary


class Template(NamedTuple):
    """The spec of some of a workload's pods, and where in the workload it comes from."""

    path: FieldPath
    spec: Json
    main_container: str
    replicas: int
    # It was merged from a runtime and the workload, so a path within it points at no line of a file.
    assembled: bool = False


class Definition(Protocol):
    """A kind whose CRD we install, and whose objects we check."""

    @property
    def resource(self) -> Resource: ...

    def schema(self) -> Schema:
        """The schema of a whole object, for checking files without a cluster."""

    def crd(self) -> Json:
        """The CustomResourceDefinition."""

    def check(self, workload: Workload) -> Iterator[Problem]:
        """Apply the rules that the schema cannot state. Fields may be absent, but not mistyped."""


class Controlled(Definition, Protocol):
    """A kind whose objects the operator plans."""

    @property
    def children(self) -> Sequence[Resource]:
        """The kinds of object that it creates. The operator watches these."""

    @property
    def child_label(self) -> str:
        """A label that all children and pods carry, with the workload's name as its value."""

    @property
    def long_running(self) -> bool:
        """Whether it runs until it is stopped. Its pods are then its Deployments', not its own."""

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        """Decide the status and the children. This is pure: it reads nothing but its arguments."""


class Kind(Controlled, Protocol):
    """A kind that runs: everything that a backend or a command needs to know about it."""

    def why_paused(self, workload: Workload) -> Problem | None:
        """Say what keeps a valid workload from starting until someone edits it."""

    def suspension(self, workload: Workload, suspended: bool) -> Json:
        """The merge patch that suspends a job or stops a service, or undoes that."""

    def written_as(self, workload: Workload) -> Resource:
        """The version that its author chose, and through which it is to be edited."""

    def templates(self, workload: Workload, observed: Observed) -> Iterator[Template]:
        """The workload's pod specs. Raises BlockedError if something that they are built from is missing."""

    def check_references(self, workload: Workload, observed: Observed) -> Iterator[Problem]:
        """Find the problems that depend on other objects, such as a missing runtime."""

    def stand_by(self, workload: Workload, observed: Observed, why: str) -> Plan:
        """Say that the workload is not being looked after, and touch nothing."""

    def summarize(self, workload: Workload) -> Summary:
        """Put the stored status in the terms that commands and the dashboard show."""


class ServingKind(Kind, Protocol):
    """A kind that answers requests until it is stopped. Its status names its Service in `address.url`."""

    @property
    def short_name(self) -> str:
        """What kubectl also calls it, such as isvc."""

    def swap_runtime(self, manifest: Json, runtime: str) -> None:
        """Edit an unchecked manifest so that this runtime serves its model, if it has one."""

    def servers(self, spec: Json) -> Iterator[Json]:
        """The containers of a valid spec that `--image`, `--command` and `-e` are to edit in place."""
