"""Finds a caller's token in a request, and has it judged."""

import re

from aiohttp import hdrs
from multidict import CIMultiDict

from slipway.gateway.calls import GatewayError
from slipway.gateway.seams import Reviewer, TokenVerdict
from slipway.traffic.table import TOKEN_HEADER, AccessRule

# The token is sent on in a header of the review, so it must be fit for one.
_TOKEN = re.compile(r"[!-~]+")


def token_of(headers: CIMultiDict[str]) -> str:
    if TOKEN_HEADER in headers:
        return headers[TOKEN_HEADER].strip()
    scheme, _, token = headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def remove_token(headers: CIMultiDict[str]) -> None:
    headers.popall(hdrs.AUTHORIZATION, None)
    headers.popall(TOKEN_HEADER, None)


async def require_token(headers: CIMultiDict[str], reviewer: Reviewer, rule: AccessRule) -> None:
    """Raise GatewayError unless the request's token has the right that the rule names."""
    token = token_of(headers)
    if not token:
        raise GatewayError(401, "this model needs a token; send it as `Authorization: Bearer TOKEN`")
    verdict = TokenVerdict.UNKNOWN_TOKEN
    if _TOKEN.fullmatch(token):
        verdict = await reviewer.review(token, rule)
    if verdict is TokenVerdict.ALLOWED:
        return
    if verdict is TokenVerdict.UNKNOWN_TOKEN:
        raise GatewayError(401, "the token is not valid, or has expired")
    if verdict is TokenVerdict.FORBIDDEN:
        right = f"{rule.verb} {rule.resource}/{rule.name} in namespace {rule.namespace}"
        raise GatewayError(403, f"the token lacks the right to {right}")
    raise GatewayError(503, "the token cannot be checked at present, because the API server does not answer")
