"""Asks the API server whether a token has a right. The token asks about itself, so we need none."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from slipway.client.client import open_session, read_short
from slipway.client.credentials import Credentials, Login
from slipway.client.proxies import is_socks
from slipway.gateway.review_cache import CachingReviewer
from slipway.gateway.seams import TokenVerdict
from slipway.kube.objects import Record
from slipway.traffic.table import AccessRule

log = logging.getLogger(__name__)

_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_REVIEW_TIMEOUT = aiohttp.ClientTimeout(total=5)
_HEALTH_TIMEOUT = aiohttp.ClientTimeout(total=3)
_REFUSALS = {401: TokenVerdict.UNKNOWN_TOKEN, 403: TokenVerdict.FORBIDDEN}


class _ReviewStatus(Record, frozen=True):
    allowed: bool = False


class _Review(Record, frozen=True):
    status: _ReviewStatus


class AccessReviewer:
    """Sends one SelfSubjectAccessReview for each question.

    Its credentials must name no user: a client certificate would be judged in the caller's stead.
    """

    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession) -> None:
        self._credentials = credentials
        self._session = session
        # Why the last review gave no verdict. It never quotes the API server, which may quote the token.
        self._problem = ""

    async def review(self, token: str, rule: AccessRule) -> TokenVerdict:
        try:
            status, body = await self._ask(token, rule)
        except (aiohttp.ClientError, TimeoutError) as error:
            return self._unavailable(f"no answer from {self._credentials.server} ({type(error).__name__})")
        if status in _REFUSALS:
            verdict = _REFUSALS[status]
        elif status == 201:
            verdict = _verdict_in(body)
        else:
            return self._unavailable(f"{self._credentials.server} answers with HTTP {status}")
        self._problem = ""
        return verdict

    async def is_down(self) -> bool:
        # This path is exempt from the server's queues. A server that admits no strangers answers with 401.
        try:
            status, _ = await self._request("GET", "/readyz", _HEALTH_TIMEOUT)
        except (aiohttp.ClientError, TimeoutError):
            return True
        return status >= 500

    async def _ask(self, token: str, rule: AccessRule) -> tuple[int, bytes]:
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": msgspec.structs.asdict(rule)},
        }
        headers = {"Authorization": f"Bearer {token}"}
        return await self._request("POST", _PATH, _REVIEW_TIMEOUT, json=review, headers=headers)

    async def _request(
        self, method: str, path: str, limits: aiohttp.ClientTimeout, **options: Any
    ) -> tuple[int, bytes]:
        credentials = self._credentials
        async with self._session.request(
            method,
            credentials.server + path,
            ssl=credentials.tls,
            proxy=None if credentials.proxy and is_socks(credentials.proxy) else credentials.proxy,
            timeout=limits,
            allow_redirects=False,
            **options,
        ) as response:
            return response.status, await read_short(response)

    def _unavailable(self, problem: str) -> TokenVerdict:
        if problem != self._problem:
            log.warning("cannot review tokens: %s", problem)
        self._problem = problem
        return TokenVerdict.UNAVAILABLE


def _verdict_in(body: bytes) -> TokenVerdict:
    try:
        allowed = msgspec.json.decode(body, type=_Review).status.allowed
    except msgspec.DecodeError:
        return TokenVerdict.UNAVAILABLE
    return TokenVerdict.ALLOWED if allowed else TokenVerdict.FORBIDDEN


@asynccontextmanager
async def access_reviewer(kubeconfig: str | None, context: str | None) -> AsyncIterator[AccessReviewer]:
    login = Login(kubeconfig, context, anonymous=True)
    credentials = await login.load()
    async with open_session(credentials, in_pod=login.in_pod) as session:
        yield AccessReviewer(credentials, session)


@asynccontextmanager
async def cluster_reviewer(kubeconfig: str | None, context: str | None) -> AsyncIterator[CachingReviewer]:
    async with access_reviewer(kubeconfig, context) as reviewer, CachingReviewer(reviewer) as caching:
        yield caching
