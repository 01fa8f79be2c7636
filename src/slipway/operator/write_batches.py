"""Sends a pass's writes to children in batches, and reports how each batch went."""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum
from time import monotonic

from slipway.client.client import ApiError
from slipway.kube.objects import Resource, Workload
from slipway.operator.events import Recorder
from slipway.operator.write_limiter import WriteSlot
from slipway.operator.write_window import WriteWindow
from slipway.planning.observed import Refusal
from slipway.planning.plan import Event

# After this many writes, a pass ends if its plan is outdated or it has run this long. So a huge job still
# reacts to its spec and its pods. Ending every pass there would leave the server idle for a moment each time.
_WRITES_PER_PASS = 256
_SECONDS_PER_PASS = 2
_NAMES_PER_EVENT = 3
_MAX_REFUSAL_LENGTH = 1000

# A child's name, and the call that writes it.
ChildWrite = tuple[str, Callable[[], Awaitable[None]]]


class WriteVerb(Enum):
    """What a batch does to its children, with the words that events use for it."""

    CREATE = ("Create", "Created")
    UPDATE = ("Update", "Updated")
    REPAIR = ("Repair", "Repaired")
    STOP = ("Stop", "Stopped")
    DELETE = ("Delete", "Deleted")

    def __init__(self, present: str, past: str) -> None:
        self.present = present
        self.past = past


@dataclass
class WriteBatches:
    """Sends the batches of one pass. A batch's writes run concurrently, and stop at the first error."""

    recorder: Recorder
    workload: Workload
    slot: WriteSlot
    # After a refusal, one write is tried before the rest, so that a full quota is not hammered.
    cautious: bool
    # Whether something has happened that may change the plan.
    is_outdated: Callable[[], bool]
    # The first write of this pass that the server refused, and the event that reports it.
    refusal: Refusal | None = None
    refusal_event: Event | None = None
    # Whether writes are left for the next pass.
    cut_short: bool = False
    _began: float = field(default_factory=monotonic)
    _writes_begun: int = 0

    async def send(self, verb: WriteVerb, resource: Resource, writes: list[ChildWrite]) -> bool:
        """Return whether every write was made."""
        if not writes:
            return True
        remaining = deque(writes)
        written: list[str] = []
        errors: dict[str, ApiError] = {}
        window = WriteWindow(len(writes), self.slot.limiter.concurrency)

        async def write_next() -> None:
            name, write = remaining.popleft()
            async with self.slot.acquire():
                try:
                    if not errors and self._may_begin_write():
                        sent_at = monotonic()
                        await write()
                        window.note_reply(monotonic() - sent_at)
                        written.append(name)
                except ApiError as error:
                    errors.setdefault(name, error)

        def has_next() -> bool:
            return bool(remaining) and not errors and not self.cut_short

        if self.cautious or len(remaining) == 1:
            await write_next()
        if has_next():
            await window.keep_full(has_next, write_next)
        if written:
            self._report_success(verb, resource, written)
        if errors:
            # Chosen by name, so that the status does not change with the order of the replies.
            name = min(errors)
            self._note_failure(verb, resource, name, errors[name])
        return len(written) == len(writes)

    def _may_begin_write(self) -> bool:
        self._writes_begun += 1
        if self._writes_begun > _WRITES_PER_PASS and not self.cut_short:
            self.cut_short = self.is_outdated() or monotonic() - self._began > _SECONDS_PER_PASS
        return not self.cut_short

    def _report_success(self, verb: WriteVerb, resource: Resource, names: list[str]) -> None:
        message = f"{verb.past} {resource.kind.lower()}: {', '.join(names[:_NAMES_PER_EVENT])}"
        if len(names) > _NAMES_PER_EVENT:
            message += f" and {len(names) - _NAMES_PER_EVENT} more"
        self.recorder.record(self.workload, Event(f"Successful{verb.present}{resource.kind}", message))

    def _note_failure(self, verb: WriteVerb, resource: Resource, name: str, error: ApiError) -> None:
        if not error.status:
            # The server did not answer, so it has refused nothing. The whole pass is retried.
            raise error
        if self.refusal is None:
            message = f"cannot {verb.present.lower()} {resource.kind.lower()} {name}: {error}"
            self.refusal = Refusal(message[:_MAX_REFUSAL_LENGTH], error.reason, resource)
            self.refusal_event = Event(
                f"Failed{verb.present}{resource.kind}", self.refusal.message, warning=True
            )
