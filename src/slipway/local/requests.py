"""What a running session does when another command asks it to."""

from collections.abc import Callable, Collection
from contextlib import suppress

from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.local.control import ControlRequest
from slipway.local.runner import Runner


async def handle_request(
    runners: Collection[Runner], request: ControlRequest, reply: Callable[[Json], None]
) -> None:
    runner = next((each for each in runners if each.workload.metadata.uid == request.uid), None)
    if runner is None:
        raise UserError("another run answers at that address")
    _stop(runner, at_once=request.action == "kill")
    reply({})


def _stop(runner: Runner, *, at_once: bool) -> None:
    if runner.over:
        return
    with suppress(OSError):
        runner.record.mark_stopped()
    # A second request to stop must not cut short a checkpoint that the first one set off.
    if not runner.interrupted:
        runner.interrupt("was stopped")
    if at_once:
        runner.interrupt("was stopped")
