"""What the small kubelet asks of a way to run containers. `processes.py` and `containers/` each give one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from slipway.kube.objects import Json, Workload
from slipway.local.ports import LocalPeers
from slipway.local.process import Launch
from slipway.output.lines import Bars
from slipway.planning.settings import Capabilities

if TYPE_CHECKING:
    from slipway.local.host import PodContext


class Exit(NamedTuple):
    """How one run of a container ended."""

    code: int
    # Such as OOMKilled. Empty if the code says all that is known.
    reason: str = ""
    message: str = ""


class Execution(Protocol):
    """One run of one container."""

    async def wait(self, emit: Callable[[str | Bars], None]) -> Exit:
        """Pass on every line of output, then say how it ended."""

    def stop(self, grace: float) -> None:
        """SIGTERM now, and SIGKILL after `grace` seconds."""


@dataclass(frozen=True)
class Site:
    """Where one pod stands in its run."""

    # The run's record in `.slipway/`.
    run_folder: Path
    peers: LocalPeers
    # The names of all the workload's pods.
    replicas: Collection[str] = ()
    # The names of the containers that run the user's program.
    main_containers: Collection[str] = ()
    # The ports of this machine's loopback on which the workload's gateway listens.
    gateway_ports: Collection[int] = ()

    def volumes_of(self, metadata: Json) -> Path:
        """The folder that holds the pod's own volumes."""
        return self.run_folder / "volumes" / f"{metadata['name']}-{metadata.get('uid', '')[:8]}"


class Sandbox(Protocol):
    """One pod's images, mounts and network.

    It creates nothing until `prepare` is called, so it also serves to check a template: whatever the pod
    would lack is left in its context's `problems`.
    """

    # What the user should know about how this differs from a cluster.
    notes: list[str]
    # The seconds that it may take to get a command into a container, which a probe does not pay for.
    exec_allowance: int

    async def prepare(self) -> None:
        """Create all that the containers share. Raises OSError or UserError if that cannot be done."""

    async def start(self, container: str) -> Execution: ...

    def launch_inside(self, container: str, command: list[str]) -> Launch:
        """How to run the command of an `exec` probe in a container that is running."""

    async def answers(self, container: str, probe: Json) -> bool:
        """Whether a `tcpSocket` or `httpGet` probe passes."""

    async def remove(self) -> None:
        """Undo `prepare`, once every container has ended. The pod's folders stay."""


class ContainerRuntime(Protocol):
    """Runs the containers of one `slipway run`: as processes of this machine, or with an engine."""

    capabilities: Capabilities
    # Follows the word "running" in the note that opens a run.
    description: str

    def ignored_fields(self, pod_spec: Json) -> set[str]:
        """Name the fields of a pod that have no effect, so that none is dropped in silence."""

    def new_peers(self, workload: Workload) -> LocalPeers: ...

    def sandbox(self, context: "PodContext", site: Site) -> Sandbox: ...

    async def open(self, pod_specs: Sequence[Json]) -> None:
        """Get ready to run pods like these. Raises UserError if they cannot run."""

    async def close(self) -> None:
        """Remove whatever is left, even if `open` raised or was never called."""
