"""What a framework such as PyTorch declares about its kind of job. Everything else is shared."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from slipway.api.kubeflow import JobSpec, ReplicaSpec
from slipway.errors import FieldPath, Problem
from slipway.kube.objects import Json, Workload
from slipway.planning.observed import Address, Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.containers import written_value
from slipway.training.gang.model import Goal, Need, Replica
from slipway.training.gang.pod_groups import PodGroup

LABEL_PREFIX = "training.kubeflow.org/"
JOB_NAME_LABEL = f"{LABEL_PREFIX}job-name"
INDEX_LABEL = f"{LABEL_PREFIX}replica-index"
JOB_ROLE_LABEL = f"{LABEL_PREFIX}job-role"

Spec = TypeVar("Spec", bound=JobSpec)


def first_role(job: "Job[Spec]") -> str:
    """The first role, in the framework's order, that has any replica."""
    return next((role for role in job.roles if job.count(role)), "Worker")


def all_of_the_lead(job: "Job[Spec]") -> list[list[Goal]]:
    """The usual rule for success: every replica of the leading role has succeeded."""
    lead = job.framework.lead(job)
    return [[Goal(lead, Need.ALL_SUCCEEDED)]] if job.count(lead) else []


@dataclass(frozen=True)
class Wiring(Generic[Spec]):
    """How a framework's replicas find each other: the port at which they meet, and their variables."""

    port_name: str
    # Used unless the template has a port of that name.
    port: int
    # Adds the framework's environment to a copy of the replica's pod spec. It may ask for the address of a
    # role only if the job has that role, so one that it always needs must be demanded by `Framework.check`.
    wire: Callable[[Json, "Placement[Spec]", Replica], None]
    # A user who sets one of these to a number has chosen the port.
    port_variables: Sequence[str] = ()
    # The role for whose DNS name the others wait before they start. Empty if there is none.
    awaited_role: Callable[["Placement[Spec]"], str] = lambda placement: ""


@dataclass(frozen=True)
class Framework(Generic[Spec]):
    """All that sets one `kubeflow.org` kind apart from the others. `jax.py` is the shortest example."""

    kind: str
    spec: type[Spec]
    # The roles that lead come first.
    roles: Sequence[str]
    # The name of the container that trains. Empty means the first container, whatever its name.
    main_container: str
    # For a role that names none.
    restart_policy: str
    # None for MPI, whose ranks are started by a launcher and meet at no port of ours.
    wiring: Wiring[Spec] | None = None
    # The role that is labelled master, and whose running makes the job Running.
    lead: Callable[["Job[Spec]"], str] = first_role
    # See `Gang.success`.
    success: Callable[["Job[Spec]"], Sequence[Sequence[Goal]]] = all_of_the_lead
    # The framework's own rules, beyond those in `checks.py`.
    check: Callable[["Job[Spec]"], Iterable[Problem]] = lambda job: ()
    # CEL rules on the spec. They repeat `check`, so that the API server refuses what it does.
    rules: Sequence[Json] = ()
    # Whether roles may be spelled in any case, or be ones that we do not know.
    open_roles: bool = False
    # Roles of one replica, whose pod has no index in its name.
    unnumbered: Sequence[str] = ()
    # Roles that wait for requests until they are stopped.
    servers: Sequence[str] = ()
    # Whether each replica gets a Service, unless an annotation asks for a shared one.
    has_replica_services: bool = True
    # Whether the CRD has a scale subresource for its workers.
    scalable: bool = False
    # Whether worker 0 is labelled master when the workers lead.
    labels_lead_worker: bool = True
    # Whether the job goes on when a replica of this role fails and is not restarted.
    carries_on_without: Callable[["Job[Spec]", str], bool] = lambda job, role: False
    # Children besides pods and Services, such as an autoscaler.
    extra_children: Callable[["Job[Spec]"], Iterable[DesiredChild]] = lambda job: ()

    @cached_property
    def roles_key(self) -> str:
        """The field of the spec that holds the roles, such as `pytorchReplicaSpecs`."""
        return self.spec.__struct_encode_fields__[self.spec.__struct_fields__.index("roles")]

    def canonical(self, role: str) -> str:
        """The framework's own spelling of a role that a user may have written in another case."""
        if not self.open_roles:
            return role
        return next((known for known in self.roles if known.lower() == role.lower()), role)


@dataclass(frozen=True)
class Job(Generic[Spec]):
    """One `kubeflow.org` job with its spec parsed: its roles, and the names, labels and ports of its pods."""

    framework: Framework[Spec]
    workload: Workload
    spec: Spec

    @property
    def name(self) -> str:
        return self.workload.metadata.name

    @property
    def kind(self) -> str:
        return self.framework.kind

    @property
    def wiring(self) -> Wiring[Spec]:
        assert self.framework.wiring, f"the replicas of a {self.kind} meet at no port"
        return self.framework.wiring

    @cached_property
    def roles(self) -> Mapping[str, ReplicaSpec]:
        """By canonical name, in the framework's order."""
        written = {self.framework.canonical(name): role for name, role in sorted(self.spec.roles.items())}
        return {name: written[name] for name in self.framework.roles if name in written} | written

    @property
    def size(self) -> int:
        return sum(role.replicas for role in self.roles.values())

    @property
    def labels(self) -> dict[str, str]:
        return {
            JOB_NAME_LABEL: self.name,
            f"{LABEL_PREFIX}operator-name": f"{self.framework.kind.lower()}-controller",
        }

    def count(self, role: str) -> int:
        """How many replicas a role has."""
        return self.roles[role].replicas if role in self.roles else 0

    def path(self, role: str, *rest: str | int) -> FieldPath:
        """The path of a field within a role, with the role spelled as the user wrote it."""
        written = next((name for name in self.spec.roles if self.framework.canonical(name) == role), role)
        return ("spec", self.framework.roles_key, written, *rest)

    def pod_name(self, role: str, number: int) -> str:
        index = "" if role in self.framework.unnumbered else f"-{number}"
        return f"{self.name}-{role.lower()}{index}"

    def role_labels(self, role: str) -> dict[str, str]:
        return self.labels | {f"{LABEL_PREFIX}replica-type": role.lower()}

    def replica_labels(self, replica: Replica) -> dict[str, str]:
        index = {} if replica.role.name in self.framework.unnumbered else {INDEX_LABEL: str(replica.number)}
        return self.role_labels(replica.role.name) | index

    def restart_policy(self, role: str) -> str:
        return self.roles[role].restart_policy or self.framework.restart_policy

    def port(self, role: str) -> int:
        """The number of the port at which a role's replicas meet their peers."""
        # Cached, because TF_CONFIG asks once for every peer.
        if role not in self._port_numbers:
            own = next(port for port in self.ports(role) if port.get("name") == self.wiring.port_name)
            self._port_numbers[role] = int(own["containerPort"])
        return self._port_numbers[role]

    @cached_property
    def _port_numbers(self) -> dict[str, int]:
        return {}

    def main_container(self, pod_spec: Json) -> Json:
        containers: list[Json] = pod_spec["containers"]
        return next(
            container for container in containers if container["name"] == self.framework.main_container
        )

    def main_name(self, role: str) -> str:
        """The name of a role's main container."""
        containers = self.roles[role].template.get("spec", {}).get("containers") or [{}]
        return self.framework.main_container or containers[0].get("name", "")

    def ports(self, role: str) -> list[Json]:
        """The main container's ports, the framework's own among them."""
        main = self.main_container(self.roles[role].template["spec"])
        ports: list[Json] = main.get("ports", [])
        if any(port.get("name") == self.wiring.port_name for port in ports):
            return ports
        written = (written_value(main, name) for name in self.wiring.port_variables)
        number = next((int(text) for text in written if _is_port(text)), self.wiring.port)
        return [*ports, {"name": self.wiring.port_name, "containerPort": number}]


def _is_port(text: str) -> bool:
    return re.fullmatch("[1-9][0-9]{0,4}", text) is not None and int(text) < 65536


@dataclass(frozen=True)
class Placement(Generic[Spec]):
    """One attempt of a job on one backend, which together decide the replicas' addresses."""

    job: Job[Spec]
    observed: Observed
    attempt: int
    shared_service: bool
    group: PodGroup | None = None

    def address(self, role: str, number: int, *, port: int | None = None, suffix: str = "") -> Address:
        """Where to reach a replica. `suffix` lengthens its DNS name on a cluster."""
        job = self.job
        pod = job.pod_name(role, number)
        host = f"{pod}.{job.name}" if self.shared_service else pod
        return self.observed.peers.address(pod, host + suffix, port or job.port(role), self.attempt)
