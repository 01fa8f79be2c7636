"""`slipway chat`: talks to a model that has OpenAI's routes."""

import asyncio
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import msgspec

from slipway.api.kserve import INFERENCE_SERVICE
from slipway.backends import query
from slipway.backends.chat import (
    KeyNeededError,
    Opener,
    ProxiedModel,
    answer,
    checked_key,
    discover,
    open_direct,
)
from slipway.cli.console import note, printable_lines
from slipway.cli.inspect import local_runs
from slipway.cli.names import Name
from slipway.client.client import STREAM, ApiError, connect
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.kube.objects import Json, Workload
from slipway.planning.summary import State
from slipway.registry.summaries import summarize

# Not a flag, which the list of processes would show.
KEY_VARIABLE = "SLIPWAY_API_KEY"


def chat(arguments: Namespace) -> int:
    name = Name.parse(arguments.name)._replace(kind=INFERENCE_SERVICE.kind)
    history = [{"role": "system", "content": arguments.system}] if arguments.system else []
    options = {"max_tokens": arguments.max_tokens, "temperature": arguments.temperature}
    api_key = checked_key(os.environ.get(KEY_VARIABLE, ""))
    # One loop, run a step at a time, so that Ctrl-C at the prompt works as it does in any program.
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            opener = runner.run(_reach(arguments, name, stack))
            prefix, model = runner.run(discover(opener, name.name, api_key))
            for question in _questions(arguments.message):
                history.append({"role": "user", "content": question})
                body = {"model": model, "messages": history, "stream": True}
                body |= {key: value for key, value in options.items() if value is not None}
                reply = runner.run(_answer(opener, prefix, body, api_key))
                history.append({"role": "assistant", "content": reply})
        except KeyNeededError:
            note(f"error: {name.name} asks for an API key; put it in the variable {KEY_VARIABLE}")
            return 1
        except (ApiError, aiohttp.ClientError, msgspec.DecodeError) as error:
            note(f"error: {name.name} did not answer: {error}")
            return 1
        finally:
            runner.run(stack.aclose())
    return 0


def _questions(words: list[str]) -> Iterator[str]:
    if words or not sys.stdin.isatty():
        if not (question := " ".join(words) or sys.stdin.read().strip()):
            raise UserError("there is no message; give it after the name, or on standard input")
        yield question
        return
    note("type a message; Ctrl-D ends")
    while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
        if line.strip():
            yield line.strip()


async def _reach(arguments: Namespace, name: Name, stack: AsyncExitStack) -> Opener:
    on_cluster = arguments.cluster or arguments.context or arguments.kubeconfig
    live = [] if on_cluster else [workload for run, workload in local_runs(arguments) if run.is_live()]
    if arguments.local or any((each.kind, each.metadata.name) == name for each in live):
        workload = _ready(name.pick(live, "running from this folder"))
        return partial(
            open_direct,
            await stack.enter_async_context(aiohttp.ClientSession(timeout=STREAM)),
            workload.status["url"],
        )
    try:
        client = await stack.enter_async_context(connect(Login(arguments.kubeconfig, arguments.context)))
        namespace = arguments.namespace or client.credentials.namespace
        workloads = await query.list_workloads(client, namespace, name.kind)
    except (ApiError, UserError) as error:
        raise UserError(
            str(error) if on_cluster else f"{name.name!r} is not running from this folder, and {error}"
        ) from None
    return ProxiedModel(client, _ready(name.pick(workloads, f"in namespace {namespace}"))).open


def _ready(workload: Workload) -> Workload:
    summary = summarize(workload)
    if summary.state is not State.READY:
        raise ApiError(503, f"it is not ready: {summary.message}")
    return workload


async def _answer(opener: Opener, prefix: str, body: Json, api_key: str) -> str:
    pieces = []
    async for piece in answer(opener, prefix, body, api_key):
        pieces.append(piece)
        print(printable_lines(piece), end="", flush=True)
    print(flush=True)
    return "".join(pieces)
