"""`slipway chat`: talks to a model that has OpenAI's routes."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp
import msgspec

from slipway.api.inference_graph import INFERENCE_GRAPH
from slipway.backends.base import Backend, Opener
from slipway.backends.callers import NoTokenError
from slipway.backends.chat import KeyNeededError, answer, checked_key, discover
from slipway.backends.names import Name, only_services
from slipway.backends.service_facts import facts_of
from slipway.cli.backend import open_cluster, open_local
from slipway.cli.console import note, printable_lines
from slipway.cli.options import CommandOptions
from slipway.client.client import ApiError
from slipway.errors import UserError
from slipway.kube.objects import Json, Workload
from slipway.planning.summary import State

# Not flags, which the list of processes would show.
KEY_VARIABLE = "SLIPWAY_API_KEY"
TOKEN_VARIABLE = "SLIPWAY_TOKEN"


@dataclass(frozen=True)
class ChatOptions(CommandOptions):
    """The arguments of `slipway chat`: which model to ask, what to say, and how it is to answer."""

    name: str
    message: list[str]
    system: str | None
    max_tokens: int | None
    temperature: float | None
    local: bool
    cluster: bool


def chat(options: ChatOptions) -> int:
    name = Name.parse(options.name)
    history = [{"role": "system", "content": options.system}] if options.system else []
    sampling = {"max_tokens": options.max_tokens, "temperature": options.temperature}
    api_key = checked_key(os.environ.get(KEY_VARIABLE, ""))
    token = checked_key(os.environ.get(TOKEN_VARIABLE, ""), "token")
    # One loop, run a step at a time, so that Ctrl-C at the prompt works as it does in any program.
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            backend, workload = runner.run(_find_model(options, name, stack))
            if workload.kind == INFERENCE_GRAPH.kind:
                raise UserError(f"{name.name} is a graph, which has no chat; POST its input to its URL")
            opener = runner.run(_open_if_ready(backend, workload, token))
            prefix, model = runner.run(discover(opener, name.name, api_key))
            for question in _questions(options.message):
                history.append({"role": "user", "content": question})
                body = {"model": model, "messages": history, "stream": True}
                body |= {key: value for key, value in sampling.items() if value is not None}
                reply = runner.run(_print_answer(opener, prefix, body, api_key))
                history.append({"role": "assistant", "content": reply})
        except KeyNeededError:
            note(f"error: {name.name} asks for an API key; put it in the variable {KEY_VARIABLE}")
            return 1
        except NoTokenError as error:
            note(f"error: cannot ask {name.name}: {error}")
            if not backend.runs_in_this_process:
                note(f"put a token that may `get` it in {TOKEN_VARIABLE}; the model's owner could read it")
            return 1
        except (ApiError, aiohttp.ClientError, msgspec.DecodeError) as error:
            note(f"error: {name.name} did not answer: {error}")
            return 1
        finally:
            runner.run(stack.aclose())
    return 0


def _questions(words: list[str]) -> Iterator[str]:
    """Yield the one message that was given or piped in, or else each line that is typed at the terminal."""
    if words or not sys.stdin.isatty():
        question = " ".join(words) or sys.stdin.read().strip()
        if not question:
            raise UserError("there is no message; give it after the name, or on standard input")
        yield question
        return
    note("type a message; Ctrl-D ends")
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            break
        if line.strip():
            yield line.strip()


async def _find_model(options: ChatOptions, name: Name, stack: AsyncExitStack) -> tuple[Backend, Workload]:
    """Look among what is running from this folder, and then on the cluster, unless a flag says which."""
    only_cluster = options.cluster or options.names_a_cluster
    if options.local or not only_cluster:
        local = await stack.enter_async_context(open_local(options))
        running = only_services(await local.list_running())
        if options.local or any(name.matches(workload) for workload in running):
            return local, name.pick(running, "running from this folder", noun="service")
    try:
        cluster = await stack.enter_async_context(open_cluster(options))
        services = only_services(await cluster.list_workloads(name.kind))
    except (ApiError, UserError) as error:
        if only_cluster:
            raise UserError(str(error)) from None
        raise UserError(f"{name.name!r} is not running from this folder, and {error}") from None
    return cluster, name.pick(services, f"in namespace {cluster.namespace}", noun="service")


async def _open_if_ready(backend: Backend, workload: Workload, token: str) -> Opener:
    """A coroutine, since a backend makes its connections within the event loop."""
    summary = backend.summary(workload)
    if summary.state is not State.READY:
        raise ApiError(503, f"it is not ready: {summary.message}")
    facts = facts_of(workload)
    if facts.asleep or facts.waking:
        note(f"waiting for {workload.metadata.name} to wake")
    return backend.open_model(workload, token)


async def _print_answer(opener: Opener, prefix: str, body: Json, api_key: str) -> str:
    """Print the answer as it arrives, and return the whole of it."""
    pieces = []
    async for piece in answer(opener, prefix, body, api_key):
        pieces.append(piece)
        print(printable_lines(piece), end="", flush=True)
    print(flush=True)
    return "".join(pieces)
