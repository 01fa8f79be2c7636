"""The command line, which also takes the arguments of vLLM and of KServe's huggingfaceserver."""

import argparse
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

log = logging.getLogger(__name__)

DTYPES = {
    "auto": "auto",
    "float": "float32",
    "float32": "float32",
    "bfloat16": "bfloat16",
    "half": "float16",
    "float16": "float16",
}
# The words of vLLM's --task and --runner, and of KServe's --task.
TASKS = {
    "auto": "auto",
    "generate": "generate",
    "text_generation": "generate",
    "embed": "embed",
    "embedding": "embed",
    "pooling": "embed",
    "text_embedding": "embed",
}

# The shapes of flags: `--max-num-seqs`, `--limit-mm-per-prompt.image`, `-tp`, `-O3`.
FLAG = re.compile(r"--[a-z][a-z0-9_.-]*|-[A-Za-z][a-z0-9]{0,3}")
# Each of these protects the server, so ignoring it would be unsafe. The patterns also match abbreviations,
# which vLLM accepts.
REFUSED = {
    "--ssl-*": (r"ssl", "this server speaks plain HTTP; end TLS at an ingress or a sidecar"),
    "--middleware": (r"mid", "it may be what checks the callers; use --api-key, or a proxy"),
    "--config": (r"conf(i|ig)?(?![\w-])", "the file may hold an API key; give its settings as arguments"),
    "--uds": (r"uds", "this server would listen on a port, and not on that socket"),
}
UNREADABLE_FLAG = "--..."
KEY_VARIABLE = "VLLM_API_KEY"
# The planner sets it to `required` or `wanted` in a container that asks for a GPU.
GPU_VARIABLE = "SLIPWAY_GPU"


@dataclass(frozen=True)
class ModelServerOptions:
    """The server's settings, as read from its command line."""

    model: str
    names: Sequence[str]
    host: str = "127.0.0.1"
    port: int = 8080
    task: str = "auto"
    # `cuda` refuses to start without a GPU. `auto` falls back to the CPU, and says so if `wants_gpu`.
    device: str = "auto"
    wants_gpu: bool = False
    gpu_memory_share: float | None = None
    dtype: str = "auto"
    max_model_len: int | None = None
    chat_template: str | None = None
    trust_remote_code: bool = False
    revision: str | None = None
    code_revision: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    api_keys: Sequence[str] = field(default=(), repr=False)


def token_count(text: str) -> int | None:
    """Parse a length as vLLM does: `2k` is 2000, and `2K` is 2048. None leaves the choice to the server."""
    if text in ("auto", "-1"):
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([kKmM]?)", text)
    units = {"": 1, "k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}
    count = int(float(match[1]) * units[match[2]]) if match else 0
    if count < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of tokens, such as 2048 or 2K")
    return count


def port(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise ValueError(text)
    return int(text)


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError(text)
    return float(text)


def refusal(word: str) -> str | None:
    """Why the server must not start with this unknown argument, or None if it is safe to ignore.

    The reason never quotes the argument, which may hold a secret.
    """
    # A flag may be anywhere in the word, since a manifest easily joins several arguments into one.
    if re.search(r"(^|\s)-+api[-_]?k", word, re.IGNORECASE):
        return "an argument looks like --api-key, but is not; write --api-key=KEY as an argument of its own"
    for flag, (pattern, reason) in REFUSED.items():
        if re.search(rf"(^|\s)--{pattern}", word):
            return f"{flag} is not supported: {reason}"
    return None


def api_keys(given: Sequence[str] | None) -> tuple[str, ...]:
    """As in vLLM, the flag outranks the variable. Raises ValueError for a key that would protect nothing."""
    source = "--api-key" if given else KEY_VARIABLE
    if not given:
        variable = os.environ.get(KEY_VARIABLE)
        if variable == "":
            log.warning("%s is empty, so the server asks for no key", KEY_VARIABLE)
        given = [variable] if variable else []
    # A Secret that was made from a file ends in a new line, which no header can carry.
    keys = tuple(key.strip() for key in given)
    if "" in keys:
        raise ValueError(f"{source} is blank; give a key, or leave it out to let everyone in")
    if any(re.fullmatch(r"\$\([\w.-]+\)", key) for key in keys):
        raise ValueError(f"{source} is a $(VARIABLE) that Kubernetes did not replace; define it in `env`")
    return keys


def _make_parser() -> tuple[argparse.ArgumentParser, set[str]]:
    """Return the parser, and every spelling of the flags that it knows."""
    parser = argparse.ArgumentParser(
        prog="python -m slipway.runtime",
        description="Serves a Hugging Face language or embedding model, with OpenAI's routes.",
        allow_abbrev=False,
    )
    known: set[str] = set()

    def option(*words: str, **settings: Any) -> None:
        spellings = (f"--{spelling}" for word in words for spelling in (word, word.replace("-", "_")))
        known.update(parser.add_argument(*dict.fromkeys(spellings), **settings).option_strings)

    option("model", "model-id", "model-dir", required=True, help="a folder, or a name on the hub")
    option("name", "served-model-name", "model-name", nargs="+", help="what requests call the model")
    option("host", default=ModelServerOptions.host)
    option("port", "http-port", type=port, default=ModelServerOptions.port)
    option("dtype", choices=DTYPES, default="auto", help="auto is the model's own on a GPU, else float32")
    option("task", "runner", choices=TASKS, default="auto", help="auto goes by the model's files")
    option("device", choices=["auto", "cpu", "cuda"], default="auto", help="cuda is any GPU, AMD's too")
    option("gpu-memory-utilization", type=share, help="the cache's share of free GPU memory; default: 0.9")
    option("max-model-len", type=token_count, help="the most tokens in a prompt and its answer together")
    option("chat-template", help="a Jinja file, or the template itself")
    option("trust-remote-code", action="store_true", help="run the Python code that comes with the model")
    option("no-trust-remote-code", action="store_false", dest="trust_remote_code", default=False)
    option("revision", "model-revision", help="the branch, tag or commit of a model on the hub")
    option("code-revision", help="the same, for its Python code")
    option("tokenizer", help="a folder or a name on the hub; default: the model's")
    option("tokenizer-revision", help="default: the model's")
    option("api-key", nargs="+", help=f"requests must bring one of these; default: ${KEY_VARIABLE}")
    return parser, known


def _screened(word: str, known: set[str]) -> str:
    """The argument as argparse should see it. Raises ValueError if the server must not start with it.

    An unknown flag loses its value, since argparse would take a word with a space in it for a value.
    """
    flag = re.match(r"(--?[A-Za-z][^= ]*)([= ])", word)
    if flag and flag[1] in known and flag[2] == " ":
        raise ValueError(f"{flag[1]} and its value are one argument; join them with = or split them")
    name = flag[1] if flag else word
    if reason := refusal(word.removeprefix(name) if name in known else word):
        raise ValueError(reason)
    if name in known:
        return word
    if re.match(r"--?[A-Za-z]", name) and not FLAG.fullmatch(name):
        # It may be a key that begins with a dash, and argparse would quote it.
        return UNREADABLE_FLAG
    return name


def parse_options(arguments: Sequence[str]) -> ModelServerOptions:
    """Unknown flags are ignored with a warning, so that a manifest for vLLM still starts."""
    parser, known = _make_parser()
    try:
        # After a bare `--`, argparse would pass over every flag.
        words = [_screened(word, known) for word in arguments if word != "--"]
        given, others = parser.parse_known_args(words)
        keys = api_keys(given.api_key)
    except ValueError as error:
        parser.error(str(error))
    if others:
        # Only the flags are shown, since a value may be a secret.
        flags = [word for word in others if FLAG.fullmatch(word) or word == UNREADABLE_FLAG]
        log.warning("ignoring arguments that this server lacks: %s", " ".join(flags) or "words with no flag")
    need = os.environ.get(GPU_VARIABLE)
    return ModelServerOptions(
        model=given.model,
        names=given.name or [given.model],
        host=given.host,
        port=given.port,
        task=TASKS[given.task],
        device="cuda" if given.device == "auto" and need == "required" else given.device,
        wants_gpu=bool(need),
        gpu_memory_share=given.gpu_memory_utilization,
        dtype=DTYPES[given.dtype],
        max_model_len=given.max_model_len,
        chat_template=given.chat_template,
        trust_remote_code=given.trust_remote_code,
        revision=given.revision,
        code_revision=given.code_revision,
        tokenizer=given.tokenizer,
        tokenizer_revision=given.tokenizer_revision,
        api_keys=keys,
    )
