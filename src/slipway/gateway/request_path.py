"""The way of an HTTP request through the gateway: token, route, steps, the wait for a pod, and sending."""

import asyncio
import random
import time
from functools import partial

from aiohttp import hdrs
from multidict import CIMultiDict, istr

from slipway.gateway.calls import CALLER_LEFT, GatewayAnswer, GatewayCall, GatewayError, Send, json_answer
from slipway.gateway.certificates import client_context
from slipway.gateway.limits import MAX_BODY_BYTES, PIECE_BYTES
from slipway.gateway.placement import PodClaim, requested_target
from slipway.gateway.pod_client import NotSentError, PodClient
from slipway.gateway.pools import PodNeed
from slipway.gateway.seams import Reviewer
from slipway.gateway.state import GatewayState
from slipway.gateway.steps import RequestSteps
from slipway.gateway.tokens import remove_token, require_token
from slipway.traffic.guard import NOT_SENT_HEADER
from slipway.traffic.prefixes import prompt_blocks, takes_a_prompt
from slipway.traffic.routes import is_health_path, route
from slipway.traffic.splitting import may_sleep, why_no_pod_will_come
from slipway.traffic.table import REVISION_HEADER, Endpoint, GatewayTable, Listener, Upstream

_REVISION = istr(REVISION_HEADER)
# These call the predictor in their caller's name.
_PASS_TOKENS_ON = ("transformer", "explainer")


class RequestPath:
    """Answers the calls of every HTTP listener. Where pods have no guard, it removes tokens itself."""

    def __init__(
        self,
        state: GatewayState,
        reviewer: Reviewer,
        client: PodClient,
        steps: RequestSteps,
        has_guards: bool,
    ) -> None:
        self._state = state
        self._reviewer = reviewer
        self._client = client
        self._steps = steps
        self._has_guards = has_guards
        self._table: GatewayTable | None = None
        self._listeners: dict[int, Listener] = {}
        self._senders: dict[str, Send] = {}

    def _latest_table(self) -> GatewayTable:
        table = self._state.table
        assert table is not None
        if table is not self._table:
            self._listeners = {listener.port: listener for listener in table.listeners}
            self._senders = {
                upstream.name: self._steps.wrap(table, upstream, partial(self._send_to_pod, table, upstream))
                for upstream in table.upstreams
            }
            self._table = table
        return table

    async def handle(self, port: int, call: GatewayCall) -> GatewayAnswer:
        began = time.monotonic()
        table = self._latest_table()
        listener = self._listeners.get(port)
        if listener is None:
            raise GatewayError(503, "this port is no longer served")
        component = listener.upstream
        try:
            if table.access:
                await require_token(call.headers, self._reviewer, table.access)
                table = self._latest_table()
            component, call.port_name, call.path = route(listener, call.path)
            upstream = self._state.upstreams.get(component)
            if upstream is None:
                raise GatewayError(503, f"the {component} is not served yet")
            only_reads = call.method in (hdrs.METH_GET, hdrs.METH_HEAD) and not call.upgrade
            if only_reads and upstream.targets and is_health_path(upstream, table.name, call.path):
                return await self._answer_health_check(table, upstream, call)
            if call.upgrade and upstream.targets:
                answer = await self._send_to_pod(table, upstream, call)
            else:
                answer = await self._senders[component](call)
        except GatewayError as error:
            answer = error.answer()
        except asyncio.CancelledError:
            self._record(component, call, GatewayAnswer(CALLER_LEFT, CIMultiDict()), began)
            raise
        answer.on_close.append(partial(self._record, component, call, answer, began))
        return answer

    def _record(self, component: str, call: GatewayCall, answer: GatewayAnswer, began: float) -> None:
        now = time.monotonic()
        all_series = self._state.series
        revision = call.revision or answer.headers.get(_REVISION, "")
        if series := all_series.get((component, revision)) or all_series.get((component, "")):
            first_byte_time = answer.first_byte_time or now
            series.record(answer.broken_status or answer.status, first_byte_time - began, now - began)

    async def _send_to_pod(self, table: GatewayTable, upstream: Upstream, call: GatewayCall) -> GatewayAnswer:
        need = PodNeed(call.port_name)
        if upstream.balance == "prefix" and takes_a_prompt(call.method, call.path):
            need.blocks = prompt_blocks(await call.read())
        if not isinstance(call.body, bytes):
            # A caller who is slow to send must not take up a pod meanwhile, least of all one with few slots.
            has_few_slots = any(target.hard_limit for target in upstream.targets)
            whole = await call.body.read_ahead(MAX_BODY_BYTES if has_few_slots else PIECE_BYTES)
            if whole is not None:
                call.body = whole
        claim = PodClaim(self._state, upstream.name, need, call.headers.get(_REVISION, ""))
        try:
            while True:
                pod = await claim.pod()
                call.has_other_pods = claim.has_other_pods
                try:
                    answer = await self._relay(table, upstream, call, pod)
                    if table.access and self._has_guards:
                        _raise_if_not_sent(call, answer)
                    break
                except NotSentError as error:
                    claim.retry_after(error)
        except BaseException:
            call.revision = claim.revision
            claim.release()
            raise
        call.revision = claim.revision
        answer.headers[_REVISION] = call.revision
        if isinstance(answer.body, bytes) and answer.websocket is None:
            claim.release()
        else:
            # First in the list is last to be called, so the slot is free only once its connection is closed.
            answer.on_close.insert(0, claim.release)
        return answer

    async def _relay(
        self, table: GatewayTable, upstream: Upstream, call: GatewayCall, pod: Endpoint
    ) -> GatewayAnswer:
        if table.access and not self._has_guards and upstream.name not in _PASS_TOKENS_ON:
            remove_token(call.headers)
        address = pod.address(pod.ports[call.port_name])
        if not (upstream.tls_server_name and table.tls):
            return await self._client.send(call, f"http://{address}", upstream.timeout_seconds)
        try:
            context = client_context(table.tls)
        except OSError:
            raise GatewayError(503, "the gateway cannot read the certificate that it trusts") from None
        origin = f"https://{address}"
        return await self._client.send(
            call, origin, upstream.timeout_seconds, context, upstream.tls_server_name
        )

    async def _answer_health_check(
        self, table: GatewayTable, upstream: Upstream, call: GatewayCall
    ) -> GatewayAnswer:
        """Ask a pod if there is one. This takes no slot and no turn, counts as no load, and wakes nothing."""
        targets = sorted(upstream.targets, key=lambda target: (target.stable, target.weight), reverse=True)
        if name := call.headers.get(_REVISION):
            targets = [requested_target(upstream, name)]
        for target in targets:
            pool = self._state.pools.get(target.deployment)
            if pool is None or (target.weight == 0 and target is not targets[0]):
                continue
            pods = pool.reachable_pods(call.port_name)
            for pod in random.sample(pods, len(pods)):
                try:
                    answer = await self._relay(table, upstream, call, pod.endpoint)
                except NotSentError:
                    pool.skip(pod)
                    continue
                answer.headers[_REVISION] = target.revision
                return answer
        if not may_sleep(targets[0]):
            raise GatewayError(503, why_no_pod_will_come(targets[0]) or "the model has no ready pod")
        if call.path.partition("?")[0].endswith("/metrics"):
            return GatewayAnswer(200, CIMultiDict({hdrs.CONTENT_TYPE: "text/plain; version=0.0.4"}))
        return json_answer(200, {"name": table.name, "live": True, "ready": True, "asleep": True})


def _raise_if_not_sent(call: GatewayCall, answer: GatewayAnswer) -> None:
    """A guard takes connections even while its server is dead, and says so in its answer."""
    # A body that was passed on as it arrived cannot be sent again.
    if answer.status == 502 and NOT_SENT_HEADER in answer.headers and isinstance(call.body, bytes):
        answer.close()
        raise NotSentError("the model could not be reached: its server takes no connection")
