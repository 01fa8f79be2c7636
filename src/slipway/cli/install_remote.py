"""`slipway install` and `uninstall`. Apart from `manifests`, which should not pay for importing a client."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable

from slipway import __version__
from slipway.cli.console import note, printable
from slipway.cli.install import release_from
from slipway.client.client import ApiError, Client, connect
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.install.changes import Change, plan_install, plan_uninstall
from slipway.install.names import title
from slipway.install.rollout import Rollout, StalledError
from slipway.install.take_over import Handover, plan_take_over

_Plan = tuple[Handover, list[Change]]


def install(arguments: Namespace) -> int:
    # Before connecting, so that a bad value is reported even with no cluster in reach.
    release = release_from(arguments)

    async def plan(client: Client) -> _Plan:
        handover = await plan_take_over(client, release) if arguments.take_over else Handover()
        if handover.irreplaceable:
            return handover, []
        return handover, await plan_install(client, release, arguments.take_over)

    async def carry_out(rollout: Rollout, changes: list[Change]) -> None:
        await rollout.install(changes, wait=not arguments.no_wait)
        note(f"Slipway {__version__} is {'applied' if arguments.no_wait else 'ready'} in {release.namespace}")

    return _run(arguments, plan, carry_out)


def uninstall(arguments: Namespace) -> int:
    async def plan(client: Client) -> _Plan:
        return Handover(), await plan_uninstall(client, arguments.namespace)

    async def carry_out(rollout: Rollout, changes: list[Change]) -> None:
        await rollout.uninstall(changes)
        kept = "Slipway is removed; no CRD, namespace, job or service was deleted"
        note(kept if changes else "Slipway is not installed")

    return _run(arguments, plan, carry_out)


def _run(
    arguments: Namespace,
    plan: Callable[[Client], Awaitable[_Plan]],
    carry_out: Callable[[Rollout, list[Change]], Awaitable[None]],
) -> int:
    async def connected() -> None:
        async with connect(Login(arguments.kubeconfig, arguments.context)) as client:
            try:
                handover, changes = await plan(client)
            except (ApiError, UserError) as error:
                raise UserError(f"{_cause(error)}; nothing was changed") from None
            if arguments.dry_run:
                _show_diff([*handover.changes, *changes])
            _report(handover)
            if arguments.dry_run:
                return
            rollout = Rollout(client, arguments.timeout, _show, note)
            try:
                await rollout.take_over(handover)
                await carry_out(rollout, changes)
            except ApiError as error:
                raise UserError(f"{_cause(error)}; it is safe to run this command again") from None

    try:
        asyncio.run(connected())
    except StalledError as error:
        note(f"error: after {arguments.timeout} s, {error}; it is safe to run this command again")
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
    count = sum(each.action != "unchanged" for each in changes)
    note(f"dry run: {count} of {len(changes)} objects would change")
