"""`slipway install` and `uninstall`. They are not in install.py, so that `manifests` imports no client."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from slipway import __version__
from slipway.cli.console import note, printable
from slipway.cli.install import ReleaseOptions, release_from
from slipway.cli.options import CommandOptions
from slipway.client.client import ApiError, Client, connect
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.install.changes import Change, plan_install, plan_uninstall
from slipway.install.names import title
from slipway.install.rollout import Rollout, StalledError
from slipway.install.take_over import Handover, plan_take_over

_Plan = tuple[Handover, list[Change]]


@dataclass(frozen=True)
class RolloutOptions(CommandOptions):
    """The flags that say how changes to an installation are made. `slipway uninstall` has only these."""

    dry_run: bool
    timeout: int


@dataclass(frozen=True)
class InstallOptions(ReleaseOptions, RolloutOptions):
    """The arguments of `slipway install`: the installation, and how to bring it about."""

    no_wait: bool
    take_over: bool


def install(options: InstallOptions) -> int:
    # Before connecting, so that a bad value is reported even with no cluster in reach.
    release = release_from(options)

    async def plan(client: Client) -> _Plan:
        handover = await plan_take_over(client, release) if options.take_over else Handover()
        if handover.irreplaceable:
            return handover, []
        return handover, await plan_install(client, release, options.take_over)

    async def carry_out(rollout: Rollout, changes: list[Change]) -> None:
        await rollout.install(changes, wait=not options.no_wait)
        note(f"Slipway {__version__} is {'applied' if options.no_wait else 'ready'} in {release.namespace}")

    return _run(options, plan, carry_out)


def uninstall(options: RolloutOptions) -> int:
    async def plan(client: Client) -> _Plan:
        return Handover(), await plan_uninstall(client, options.namespace)

    async def carry_out(rollout: Rollout, changes: list[Change]) -> None:
        await rollout.uninstall(changes)
        kept = "Slipway is removed; no CRD, namespace, job or service was deleted"
        note(kept if changes else "Slipway is not installed")

    return _run(options, plan, carry_out)


def _run(
    options: RolloutOptions,
    plan: Callable[[Client], Awaitable[_Plan]],
    carry_out: Callable[[Rollout, list[Change]], Awaitable[None]],
) -> int:
    async def connected() -> None:
        async with connect(Login(options.kubeconfig, options.context)) as client:
            try:
                handover, changes = await plan(client)
            except (ApiError, UserError) as error:
                raise UserError(f"{_cause(error)}; nothing was changed") from None
            if options.dry_run:
                _show_diff([*handover.changes, *changes])
            _report(handover)
            if options.dry_run:
                return
            rollout = Rollout(client, options.timeout, _show, note)
            try:
                await rollout.take_over(handover)
                await carry_out(rollout, changes)
            except ApiError as error:
                raise UserError(f"{_cause(error)}; it is safe to run this command again") from None

    try:
        asyncio.run(connected())
    except StalledError as error:
        note(f"error: after {options.timeout} s, {error}; it is safe to run this command again")
        return 1
    return 0


def _report(handover: Handover) -> None:
    for warning in handover.warnings:
        note(f"warning: {warning}")
    for obstacle in handover.obstacles:
        note(f"in the way: {obstacle}")
    if handover.obstacles:
        raise UserError("Slipway cannot take over yet; nothing was changed")


def _cause(error: Exception) -> str:
    if isinstance(error, ApiError) and error.status == 401:
        return "the cluster does not accept your credentials"
    # A refusal to grant rights lists each of them on a line of its own.
    return " ".join(str(error).split())


def _show(change: Change) -> None:
    print(printable(f"{title(change.subject)} {change.action}"), flush=True)


def _show_diff(changes: list[Change]) -> None:
    for change in changes:
        for line in change.diff():
            print(printable(line))
    count = sum(change.action != "unchanged" for change in changes)
    note(f"dry run: {count} of {len(changes)} objects would change")
