"""Runs a command inside a replica on a cluster, joined to this machine's streams."""

import asyncio
import os
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from slipway.backends.orders import ExecOrder
from slipway.backends.replica_pods import read_replicas, running_container
from slipway.client.client import Client
from slipway.client.remote_command import NotStartedError, RemoteCommand, remote_command
from slipway.kube.objects import Workload

_CHUNK = 32 * 1024
_POLL_SECONDS = 0.2
# A shell's code for a program that it cannot find.
_NOT_STARTED = 127


async def execute(client: Client, workload: Workload, order: ExecOrder) -> int:
    replicas = await read_replicas(client, workload, order.replica)
    address = running_container(workload, replicas, order.container)
    opening = remote_command(
        client, address, order.command, with_input=order.stdin is not None, terminal=order.terminal
    )
    try:
        async with opening as command:
            return await _converse(command, order)
    except NotStartedError as error:
        # Runtimes put the cause last, after a chain of their own identifiers.
        cause = str(error).rpartition("exec: ")[2]
        order.note(f"cannot start {order.command[0]!r} in {address.pod}: {cause}")
        return _NOT_STARTED


async def _converse(command: RemoteCommand, order: ExecOrder) -> int:
    with ExitStack() as stack:
        if order.stdin is not None and order.terminal:
            stack.enter_context(_raw(order.stdin))
            stack.callback(asyncio.create_task(_send_sizes(command, order.stdin)).cancel)
        if order.stdin is not None:
            stack.callback(asyncio.create_task(_send_input(command, order.stdin)).cancel)
        return await command.wait(partial(_write, order.stdout), partial(_write, order.stderr))


@contextmanager
def _raw(terminal: int) -> Iterator[None]:
    """Leave echoing, and keys such as Ctrl-C, to the container's terminal."""
    settings = termios.tcgetattr(terminal)
    tty.setraw(terminal, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSADRAIN, settings)


async def _send_sizes(command: RemoteCommand, terminal: int) -> None:
    """The size is polled, since a backend may not take over SIGWINCH."""
    last_size = None
    with suppress(OSError):
        while True:
            size = os.get_terminal_size(terminal)
            if size != last_size:
                last_size = size
                await command.resize(size.columns, size.lines)
            await asyncio.sleep(_POLL_SECONDS)


async def _send_input(command: RemoteCommand, descriptor: int) -> None:
    with suppress(OSError):
        while True:
            # An event loop cannot watch a plain file. With a limit, the thread does not outlast the command.
            ready, _, _ = await asyncio.to_thread(select.select, [descriptor], [], [], _POLL_SECONDS)
            if not ready:
                continue
            data = os.read(descriptor, _CHUNK)
            if not data:
                break
            await command.write(data)
    await command.close_input()


async def _write(descriptor: int, data: bytes) -> None:
    while data:
        written = await asyncio.to_thread(os.write, descriptor, data)
        data = data[written:]
