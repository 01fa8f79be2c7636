"""The one interface through which workloads are submitted and read, wherever they run."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from slipway.backends.curve_query import CurveQuery
from slipway.backends.log_query import EVERY_LINE, LogQuery
from slipway.backends.names import Name
from slipway.backends.silence import Silence
from slipway.curves.model import JobCurves
from slipway.kube.objects import Json, Workload
from slipway.output.watcher import Outcome, Watcher
from slipway.planning.summary import Summary
from slipway.stacks.model import ReplicaStacks

if TYPE_CHECKING:
    # Only for annotations. A local run needs no HTTP client, and `slipway list` reads no manifest.
    import aiohttp

    from slipway.backends.orders import Copied, CopyOrder, ExecOrder
    from slipway.registry.bundle import Bundle

# Sends one request to a served model. It takes a path, a body (None for a GET), and an API key or "".
Opener = Callable[[str, Json | None, str], AbstractAsyncContextManager["aiohttp.ClientResponse"]]
# Is told, a sentence at a time, what a method is doing. `Watcher.note` is one.
Note = Callable[[str], None]


def ignore_note(text: str) -> None:
    """The `Note` of a caller that has nobody to tell."""


class LogViewer(Protocol):
    """Shows the end of a log as it grows. It has room for only so much, and is told what was left out."""

    @property
    def max_lines(self) -> int:
        """How many lines to fetch at once."""

    @property
    def max_logs(self) -> int:
        """How many containers' logs to follow at once, where each costs a connection."""

    def shorten(self, text: str) -> str:
        """Return as much of a line as will be shown, so that the rest need not be held in memory."""

    def line(self, source: str, text: str) -> None: ...

    def note(self, text: str) -> None: ...

    def note_earlier_lines(self, shown: int, *, of_each_log: bool) -> None:
        """The log began before the lines that follow."""

    def note_gap(self) -> None:
        """More than `max_lines` were written between two reads, and some were skipped."""

    def note_other_logs(self) -> None:
        """There are more than `max_logs` logs."""

    def caught_up(self) -> None:
        """What the log already held has been delivered. From here on, lines are new."""


class Backend(Protocol):
    """A place where workloads run: a cluster, or the processes of this machine.

    A backend works in its caller's event loop. It installs no signal handler, prints nothing, and does not
    depend on the current folder.

    Where a method takes a `replica`, that is a pod's name, and the empty name stands for all of them.
    """

    @property
    def runs_in_this_process(self) -> bool:
        """Whether what is submitted stops when the backend is closed. On a cluster it goes on running."""

    @property
    def namespace(self) -> str:
        """Where names are looked up. A local backend may have none, and then looks in all."""

    async def submit(
        self, bundle: "Bundle", watcher: Watcher, *, replace: bool = False, detach: bool = False
    ) -> list[Workload]:
        """Start the workloads of a valid bundle. Raise RejectedError, and start none, if one cannot run.

        With `replace`, workloads of the same names go first, once the new ones have been checked, and their
        claims stay. With `detach`, the workloads outlive this process, as they always do on a cluster.
        """

    async def follow(self, workload: Workload, watcher: Watcher, *, until_ready: bool = True) -> Outcome:
        """Give the watcher every line of the workload's logs, until the workload ends.

        With `until_ready`, a service that runs without this process is followed only until it is ready.
        Cancelling this call does not stop the workload.
        """

    def interrupt(self) -> None:
        """Ask whatever runs in this process to stop. A second call kills it."""

    async def wait(self, workload: Workload, note: Note = ignore_note) -> Outcome:
        """Wait until a job has ended, or a service is ready or has failed. Limit it with `asyncio.timeout`.

        If it is stopped or deleted instead, the outcome is `abandoned`.
        """

    async def stop(self, workload: Workload, *, wait: bool = True) -> None:
        """Suspend a job or stop a service, and with `wait`, see its replicas end. A local run is ended."""

    async def resume(self, workload: Workload, note: Note = ignore_note) -> Workload:
        """Undo `stop`, and return the workload. Locally that is a new, detached run on the same claims."""

    async def delete(
        self,
        workload: Workload,
        note: Note = ignore_note,
        *,
        claims: Sequence[str] = (),
        dry_run: bool = False,
        wait: bool = True,
    ) -> None:
        """Say what will go, and delete it. No claim goes unless `claims` names it.

        Without `wait`, pods on a cluster may still be ending when this returns.
        """

    async def execute(self, workload: Workload, order: "ExecOrder") -> int:
        """Run a command inside a running replica, and return its exit code."""

    async def copy(self, workload: Workload, order: "CopyOrder") -> "Copied":
        """Copy a file or folder from a running replica, or from a claim. Nothing appears unless all does."""

    def run_id(self, workload: Workload) -> str:
        """Return a name that stands for this very run in `find`. It is empty where no past runs are kept."""

    async def list_workloads(self, kind: str = "", *, all_namespaces: bool = False) -> list[Workload]:
        """Return the workloads of one kind, or of every kind."""

    async def find(self, name: Name) -> Workload:
        """Return the workload that a user's name stands for, or raise a UserError that suggests another."""

    async def get(self, kind: str, namespace: str, name: str, uid: str = "") -> Workload | None:
        """Return exactly this workload. `uid` chooses among past runs of one name, where those are kept."""

    def summary(self, workload: Workload) -> Summary:
        """Say what state a workload is in. It must be one that this backend returned."""

    async def outcome(self, workload: Workload) -> Outcome:
        """Return the workload with the last lines of the replicas that failed, without waiting for it."""

    async def logs(self, workload: Workload, watcher: Watcher, query: LogQuery = EVERY_LINE) -> None:
        """Give the watcher the lines that the query asks for. By default, all that were written so far."""

    def curves(self, workload: Workload, query: CurveQuery) -> AsyncGenerator[JobCurves, None]:
        """Yield the metrics and progress that a job's logs show: once or, if followed, as they change."""

    async def silences(self, workload: Workload) -> list[Silence]:
        """Say what each running replica last wrote, and when. On a cluster only so many logs are read."""

    async def stacks(
        self, workload: Workload, replica: str = "", *, image: str = "", sudo: bool = False
    ) -> list[ReplicaStacks]:
        """Read the Python stacks of the running replicas. `replica` may be a short name.

        On a cluster this adds ephemeral containers, from `image` if it is given. Locally, `sudo` runs py-spy
        as root.
        """

    async def tail_logs(self, workload: Workload, replica: str, viewer: LogViewer) -> None:
        """Give the viewer the last lines, and then each new one, until cancelled."""

    def log_file(self, workload: Workload, replica: str) -> AsyncGenerator[bytes, None]:
        """Yield the logs as one text file, a piece at a time."""

    def open_model(self, workload: Workload, token: str = "") -> Opener:
        """Return a way to send requests to a service that is ready. One that sleeps is woken by them.

        A protected service is sent `token`, or else one from `caller_token`, and never the user's own login.
        """

    async def caller_token(self, workload: Workload, seconds: int = 600) -> str:
        """Return a token that opens a protected service, or raise NoTokenError. A local one never expires."""

    def token_command(self, workload: Workload) -> str:
        """Return the shell command that prints such a token."""

    async def allow_callers(self, workload: Workload, note: Note = ignore_note) -> None:
        """Make the account of which `caller_token` gives tokens, with its one right, unless they exist."""

    async def gateway_metrics(self, workload: Workload) -> dict[str, str]:
        """Return each ready gateway replica's metrics as Prometheus's text, by name. No model is woken."""
