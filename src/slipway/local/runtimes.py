"""Chooses between running containers as processes and running them with an engine."""

from collections.abc import Callable

from slipway.errors import RejectedError, UserError
from slipway.local.processes import NO_COMMAND, ProcessRuntime
from slipway.local.sandbox import ContainerRuntime


def first_choice(containers: bool | None, note: Callable[[str], None]) -> ContainerRuntime:
    """`containers` is what the user asked for. None leaves the choice to us."""
    if not containers:
        return ProcessRuntime()
    if runtime := _engine_runtime(note):
        return runtime
    from slipway.local.containers.engine import why_there_is_none

    raise UserError(f"--containers needs podman or docker, and {why_there_is_none()}, or omit the flag")


def second_choice(refusal: RejectedError, note: Callable[[str], None]) -> ContainerRuntime | None:
    """An engine, if there is one and processes were refused because only an image knows what to run."""
    if any(finding.problem.reason == NO_COMMAND for finding in refusal.findings):
        return _engine_runtime(note)
    return None


def _engine_runtime(note: Callable[[str], None]) -> ContainerRuntime | None:
    # Imported late, so that a run of processes starts no later for it.
    from slipway.local.containers.engine import find_engine
    from slipway.local.containers.runtime import EngineRuntime

    program = find_engine()
    return EngineRuntime(program, note) if program else None
