"""Takes a request through an inference graph. `traffic.graph` makes the decisions."""

import asyncio
import itertools
import logging
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from multidict import CIMultiDict
from yarl import URL

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError
from slipway.gateway.certificates import client_context
from slipway.gateway.pod_client import NotSentError, PodClient
from slipway.traffic.conditions import holds
from slipway.traffic.graph import (
    AUTHORITIES_FOLDER,
    ISSUER_SUFFIX,
    ROOT,
    Graph,
    GraphNode,
    GraphStep,
    RouterType,
    as_document,
    ensemble_answer,
    is_success,
    sequence_input,
    splitter_round,
    step_headers,
    switch_step,
)
from slipway.traffic.table import REVISION_HEADER, TlsFiles

T = TypeVar("T")
_log = logging.getLogger(__name__)

# Counts the graphs that a request is inside. No check of a manifest can see a loop that goes through a URL.
_DEPTH_HEADER = "X-Slipway-Graph-Depth"
_MAX_DEPTH = 5
_DEPTHS = {str(depth): depth for depth in range(_MAX_DEPTH + 1)}
# A condition may visit every element of a body. Past this size it does so beside the event loop.
_LARGE_BODY_BYTES = 256 * 2**10
# Decoding an array takes many times its size in memory.
_ONE_AT_A_TIME = ThreadPoolExecutor(max_workers=1)
# Of a step's answer. The others, such as cookies, speak for the step's own host.
_KEPT_HEADERS = ("Cache-Control", "Content-Encoding", "Content-Type", "Retry-After", REVISION_HEADER)
# Before each new try to connect. A Service leads to a new pod a moment after that is ready.
_PAUSES_SECONDS = (0.1, 0.5)
_JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class _Origin:
    """What every step of one request needs to know of its caller."""

    headers: CIMultiDict[str]
    depth: int


class GraphRouter:
    """Answers for one graph. The answer of a last step is passed on as it arrives."""

    def __init__(self, graph: Graph, client: PodClient) -> None:
        self._graph = graph
        self._client = client
        # A failure is logged once, until its step has succeeded again.
        self._failures: dict[tuple[str, GraphStep], str] = {}
        self._turns = {name: itertools.cycle(splitter_round(node)) for name, node in graph.nodes.items()}

    async def send(self, call: GatewayCall) -> GatewayAnswer:
        if call.method in ("GET", "HEAD") and call.path == "/readyz":
            return GatewayAnswer(200, CIMultiDict())
        if call.method != "POST":
            refusal = GatewayError(405, "a graph takes its input in a POST").answer()
            refusal.headers["Allow"] = "POST"
            return refusal
        if "Content-Encoding" in call.headers:
            raise GatewayError(415, "a graph does not take a compressed body")
        depth = _DEPTHS.get(call.headers.get(_DEPTH_HEADER, ""), 0) + 1
        if depth > _MAX_DEPTH:
            raise GatewayError(
                508, f"the request is inside {_MAX_DEPTH} graphs; does a serviceUrl lead back?"
            )
        body = await call.read()
        seconds = self._graph.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await self._node(ROOT, body, _Origin(call.headers, depth))
        except TimeoutError:
            raise GatewayError(504, f"the graph did not answer within {seconds:g} s") from None

    async def _node(self, name: str, body: bytes, origin: _Origin) -> GatewayAnswer:
        node = self._graph.nodes[name]
        match node.router:
            case RouterType.SEQUENCE:
                return await self._sequence(name, node, body, origin)
            case RouterType.ENSEMBLE:
                return await self._ensemble(name, node, body, origin)
            case RouterType.SPLITTER:
                step = next(self._turns[name])
            case RouterType.SWITCH:
                step = await _switch(name, node, body)
        return await self._step(name, step, body, origin)

    async def _sequence(self, name: str, node: GraphNode, body: bytes, origin: _Origin) -> GatewayAnswer:
        previous = node.steps[0]
        answer = await self._step(name, previous, sequence_input(previous, body, None), origin)
        for step in node.steps[1:]:
            if previous.is_hard and not is_success(answer.status):
                return answer
            last_body = await answer.read()
            if step.condition and not await _holds(name, step, last_body):
                answer.status = 200
                return answer
            answer = await self._step(name, step, sequence_input(step, body, last_body), origin)
            previous = step
        return answer

    async def _ensemble(self, name: str, node: GraphNode, body: bytes, origin: _Origin) -> GatewayAnswer:
        async def whole_answer(step: GraphStep) -> GatewayAnswer:
            answer = await self._step(name, step, body, origin)
            await answer.read()
            return answer

        tasks = [asyncio.create_task(whole_answer(step)) for step in node.steps]
        try:
            bodies = []
            for step, task in zip(node.steps, tasks, strict=True):
                answer = await task
                if step.is_hard and not is_success(answer.status):
                    return answer
                bodies.append(await answer.read())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return GatewayAnswer(200, CIMultiDict(_JSON), ensemble_answer(node.steps, bodies))

    async def _step(self, node_name: str, step: GraphStep, body: bytes, origin: _Origin) -> GatewayAnswer:
        if step.node:
            return await self._node(step.node, body, origin)
        if not step.url:
            raise GatewayError(503, f"{_named(node_name, step)} has no address yet")
        url = URL(step.url)
        headers = CIMultiDict(step_headers(self._graph, step, origin.headers.items()))
        headers[_DEPTH_HEADER] = str(origin.depth)
        call = GatewayCall("POST", url.raw_path_qs, headers, body)
        try:
            answer = await self._call(call, url, _trust_for(step))
        except GatewayError as error:
            # KServe's router answers 500 for a step that it cannot reach.
            status = 504 if error.status == 504 else 500
            message = f"{_named(node_name, step)}: {error}"
            self._report(node_name, step, message)
            raise GatewayError(status, message) from error
        if is_success(answer.status):
            self._failures.pop((node_name, step), None)
        else:
            # The caller may never see a Soft step's error, but only what the next step makes of it.
            self._report(
                node_name, step, f"{_named(node_name, step)}: {url.raw_path} answered {answer.status}"
            )
        kept = {name: answer.headers[name] for name in _KEPT_HEADERS if name in answer.headers}
        answer.headers = CIMultiDict(kept)
        return answer

    def _report(self, node_name: str, step: GraphStep, message: str) -> None:
        if self._failures.get((node_name, step)) != message:
            self._failures[node_name, step] = message
            _log.warning("%s", message)

    async def _call(self, call: GatewayCall, url: URL, tls: ssl.SSLContext | None) -> GatewayAnswer:
        """A request is tried again only if no byte of it was sent."""
        seconds = self._graph.step_timeout_seconds
        for pause in _PAUSES_SECONDS:
            try:
                return await self._client.send(call, str(url.origin()), seconds, tls)
            except NotSentError:
                await asyncio.sleep(pause)
        return await self._client.send(call, str(url.origin()), seconds, tls)


def _trust_for(step: GraphStep) -> ssl.SSLContext | None:
    if not step.authority:
        return None
    file = f"{AUTHORITIES_FOLDER}/{step.authority}"
    try:
        return client_context(TlsFiles(authority=file, issuer=file + ISSUER_SUFFIX))
    except OSError:
        raise GatewayError(500, "the certificate that vouches for it is not mounted yet") from None


def _named(node_name: str, step: GraphStep) -> str:
    service = f" (InferenceService {step.service})" if step.service else ""
    return f"step {step.key} of node {node_name}{service}"


async def _switch(name: str, node: GraphNode, body: bytes) -> GraphStep:
    document = as_document(body)
    if document is None:
        raise GatewayError(404, f"no condition of node {name} holds, since its input is not JSON")
    step = await _evaluated(lambda: switch_step(node, document), len(body))
    if step is None:
        raise GatewayError(404, f"no condition of node {name} holds")
    return step


async def _holds(name: str, step: GraphStep, last_body: bytes) -> bool:
    document = as_document(last_body)
    if document is None:
        raise GatewayError(500, f"{_named(name, step)} has a condition, and the answer before it is not JSON")
    return await _evaluated(lambda: holds(step.condition, document), len(last_body))


async def _evaluated(evaluate: Callable[[], T], size: int) -> T:
    if size <= _LARGE_BODY_BYTES:
        return evaluate()
    return await asyncio.get_running_loop().run_in_executor(_ONE_AT_A_TIME, evaluate)
