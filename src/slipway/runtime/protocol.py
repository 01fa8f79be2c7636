"""What a client may ask for, in OpenAI's terms, and the errors that it gets for anything else."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

MAX_BODY_BYTES = 1 << 20

Count = Annotated[int, Meta(ge=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Stop = Annotated[str, Meta(min_length=1, max_length=256)]

# These say who is asking, and change no answer.
IGNORED_FIELDS = {"metadata", "prompt_cache_key", "safety_identifier", "user"}
# Features that we lack. Frameworks send them by habit, with the value that turns them off.
TURNED_OFF: dict[str, list[object]] = {
    "best_of": [1],
    "echo": [False],
    "function_call": ["none"],
    "functions": [[]],
    "logprobs": [False],
    "modalities": [["text"]],
    "n": [1],
    "parallel_tool_calls": [False, True],
    "response_format": [{"type": "text"}],
    "service_tier": ["auto", "default"],
    "store": [False],
    "suffix": [""],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
    "top_logprobs": [0],
}


class RequestError(Exception):
    """An error to answer a request with, in OpenAI's format."""

    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None):
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class StreamOptions(Struct, forbid_unknown_fields=True):
    """A request's `stream_options`."""

    include_usage: bool | None = None
    # vLLM's: with `include_usage`, every chunk has the count so far.
    continuous_usage_stats: bool | None = None
    # OpenAI pads its chunks unless this is false. We never do, and the text is the same.
    include_obfuscation: bool | None = None


class Request(Struct, kw_only=True):
    """The fields that chat and completion requests share.

    A sampling field that is None takes its value from the model's generation_config.json.
    """

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)
    max_tokens: Count | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=16)] = []
    ignore_eos: bool = False
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    logit_bias: dict[int, Annotated[float, Meta(ge=-100, le=100)]] = {}

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop


class CompletionRequest(Request, kw_only=True):
    """The body of POST /v1/completions."""

    prompt: str | list[str | int | list[int]]
    max_tokens: Count | None = 16

    @property
    def only_prompt(self) -> str | list[int]:
        """The one prompt, as text or as tokens. Raises RequestError if there are several."""
        if isinstance(self.prompt, str):
            return self.prompt
        if len(self.prompt) == 1 and not isinstance(self.prompt[0], int):
            return self.prompt[0]
        tokens = [item for item in self.prompt if isinstance(item, int)]
        if len(tokens) < len(self.prompt):
            raise RequestError(
                400, "A list of prompts is not supported: send one to a request.", param="prompt"
            )
        return tokens


class TextPart(Struct):
    """One item of a message's content, where that is a list. Only text is supported."""

    type: Literal["text"]
    text: str


class Message(Struct):
    """One message of a chat."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: str | None = None
    tool_calls: Annotated[list[Any], Meta(max_length=0)] | None = None

    def for_template(self) -> dict[str, str]:
        """The message as chat templates expect it. They know no `developer` role."""
        text = self.content if isinstance(self.content, str) else "\n".join(p.text for p in self.content)
        message = {"role": "system" if self.role == "developer" else self.role, "content": text}
        return message | {"name": self.name} if self.name else message


class ChatRequest(Request, kw_only=True):
    """The body of POST /v1/chat/completions."""

    messages: Annotated[list[Message], Meta(min_length=1)]
    max_completion_tokens: Count | None = None

    def __post_init__(self) -> None:
        self.max_tokens = self.max_completion_tokens or self.max_tokens


R = TypeVar("R", bound=Struct)


def parse_request(body: bytes, kind: type[R]) -> R:
    """Raises RequestError for a body that is malformed, or asks for a feature that this server lacks."""
    try:
        given = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RequestError(400, f"The body is not a JSON object: {error}") from None
    fields = {
        name: value for name, value in given.items() if value is not None and name not in IGNORED_FIELDS
    }
    for name, value in fields.items():
        if name not in kind.__struct_fields__ and not turns_off(name, value):
            which = f"`{name[:80]}`" + (" with that value" if name in TURNED_OFF else "")
            raise RequestError(
                400, f"{which} is not supported.", param=name[:80], code="unsupported_parameter"
            )
    try:
        return msgspec.convert(fields, kind, str_keys=True)
    except msgspec.ValidationError as error:
        # msgspec names the field only in its message.
        field = re.search(r"`\$\.(\w+)", str(error)) or re.search(r"field `(\w+)`", str(error))
        raise RequestError(400, str(error)[:500], param=field[1] if field else None) from None


def turns_off(name: str, value: object) -> bool:
    """Whether `value` switches off a feature that this server lacks anyway."""
    # Types count, since `logprobs: 0` asks for something and `logprobs: false` does not.
    return any(value == off and type(value) is type(off) for off in TURNED_OFF.get(name, ()))
