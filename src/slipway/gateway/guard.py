"""The guard: a sidecar that checks each request's token, and passes it to a server on the pod's loopback."""

import asyncio
import contextlib
import logging
import os
import ssl
from pathlib import Path

from aiohttp import ClientWebSocketResponse, WSCloseCode, hdrs

from slipway.gateway.access_reviews import AccessReviewer, access_reviewer
from slipway.gateway.calls import GatewayAnswer, GatewayCall
from slipway.gateway.certificates import server_context
from slipway.gateway.front import HttpFront
from slipway.gateway.guard_health import LOOPBACK, GuardHealth, GuardStoppedError
from slipway.gateway.pod_client import NotSentError, PodClient
from slipway.gateway.review_cache import CachingReviewer
from slipway.gateway.seams import Reviewer, TokenVerdict
from slipway.gateway.signals import stop_event
from slipway.gateway.tokens import remove_token, require_token, token_of
from slipway.traffic.guard import (
    GUARD_HEALTH_PORT,
    GUARD_PORT,
    GUARD_VARIABLE,
    NOT_SENT_HEADER,
    GuardRules,
    decode_guard_rules,
)

log = logging.getLogger(__name__)

_TERMINATION_LOG = Path("/dev/termination-log")
# The kubelet stops a sidecar only after the server has exited, so nothing but buffered answers is left.
_DRAIN_SECONDS = 5
_WEBSOCKET_REVIEW_SECONDS = 5


class TokenGate:
    """Answers the calls that reach the guard's main port."""

    def __init__(self, rules: GuardRules, reviewer: Reviewer, client: PodClient) -> None:
        self._rules = rules
        self._reviewer = reviewer
        self._client = client

    async def handle(self, call: GatewayCall) -> GatewayAnswer:
        rules = self._rules
        await require_token(call.headers, self._reviewer, rules.access)
        token = token_of(call.headers)
        remove_token(call.headers)
        if rules.keep_token:
            # KServe's SDK sends only this header on to the predictor.
            call.headers[hdrs.AUTHORIZATION] = f"Bearer {token}"
        try:
            answer = await self._client.send(call, f"http://{LOOPBACK}:{rules.port}", rules.timeout_seconds)
        except NotSentError as error:
            answer = error.answer()
            answer.headers[NOT_SENT_HEADER] = "true"
            return answer
        # A transformer may pass on the headers that its predictor's guard gave it.
        answer.headers.popall(NOT_SENT_HEADER, None)
        if answer.websocket is not None:
            watch = asyncio.create_task(self._close_when_revoked(token, answer.websocket))
            answer.on_close.append(lambda: _cancel(watch))
        return answer

    async def _close_when_revoked(self, token: str, websocket: ClientWebSocketResponse) -> None:
        """One WebSocket can carry new questions for ever, so its token is checked for as long."""
        verdict = TokenVerdict.ALLOWED
        while verdict is TokenVerdict.ALLOWED:
            await asyncio.sleep(_WEBSOCKET_REVIEW_SECONDS)
            verdict = await self._reviewer.review(token, self._rules.access)
        await websocket.close(code=WSCloseCode.POLICY_VIOLATION)


def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()


async def run_guard() -> int:
    """Run until SIGTERM, or until the guard finds that it cannot protect its server."""
    rules = decode_guard_rules(os.environ.get(GUARD_VARIABLE, ""))
    # Outside a pod, nothing is opened to the network.
    host = None if "KUBERNETES_SERVICE_HOST" in os.environ else LOOPBACK
    try:
        async with access_reviewer(None, None) as reviewer:
            await _serve(rules, reviewer, host)
    except GuardStoppedError as error:
        log.error("%s", error)
        _write_termination_message(str(error))
        return error.exit_code
    return 0


async def _serve(rules: GuardRules, reviewer: AccessReviewer, host: str | None) -> None:
    stop = stop_event()
    tls = _load_certificate(rules)
    async with CachingReviewer(reviewer) as caching, contextlib.AsyncExitStack() as stack:
        client = PodClient()
        stack.push_async_callback(client.close)
        health = GuardHealth(rules, reviewer, client)
        main_front = HttpFront(TokenGate(rules, caching, client).handle)
        health_front = HttpFront(health.handle)
        stack.push_async_callback(main_front.drain, 0)
        stack.push_async_callback(health_front.drain, 0)
        await main_front.listen(host, GUARD_PORT, tls)
        await health_front.listen(host, GUARD_HEALTH_PORT)
        await health.watch_until(stop)
        await main_front.drain(_DRAIN_SECONDS)


def _load_certificate(rules: GuardRules) -> ssl.SSLContext | None:
    if rules.tls is None:
        return None
    try:
        return server_context(rules.tls)
    except OSError as error:
        cause = f"cannot use the certificate {rules.tls.certificate} and its key: {error}"
        raise GuardStoppedError(f"{cause}; the Secret needs a matching tls.crt and tls.key") from None


def _write_termination_message(message: str) -> None:
    # "r+" does not create the file: only a kubelet that has put it there will read it.
    with contextlib.suppress(OSError), _TERMINATION_LOG.open("r+", encoding="utf-8") as file:
        file.write(message)
