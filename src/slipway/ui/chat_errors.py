"""Says in a user's words why a model gave no answer. The libraries' own words show Python and addresses."""

import aiohttp
import msgspec

from slipway.backends.callers import NoTokenError
from slipway.client.client import ApiError

MAY_NOT_CHAT = "you may not chat with it from here, which takes the role edit in its namespace"
NO_ACCOUNT = (
    "no account may call it yet, and you may not grant that right; an administrator of the namespace can,"
    " by creating a token on this model's page"
)
_UNREACHABLE = "the model cannot be reached; it may be starting again, so look at its replicas and its logs"
_BROKE_OFF = "the answer broke off; the model may have stopped, so look at its replicas and its logs"


def in_plain_words(error: Exception, *, has_begun: bool = False) -> str:
    """`has_begun` tells that a part of the answer had arrived."""
    match error:
        case NoTokenError(lacks_account=True):
            return NO_ACCOUNT
        case ApiError(status=403, reason="Forbidden"):
            return MAY_NOT_CHAT
        case ApiError(status=0) | aiohttp.ClientError() | ConnectionError():
            return _BROKE_OFF if has_begun else _UNREACHABLE
        # A reason comes only from the API server, whose proxy found no Service or no pod that answers.
        case ApiError(reason="ServiceUnavailable" | "InternalError" | "NotFound"):
            return _UNREACHABLE
        case ApiError(status=401 | 403):
            return str(error)
        case ApiError():
            return f"the model answers with an error: {error}"
        case msgspec.DecodeError():
            return "the model's answer is not in OpenAI's format"
        case TimeoutError():
            return "the model did not answer in time"
    return str(error)
