"""Reads a model's files, from a folder or from the hub."""

import logging
import os
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from slipway.runtime import LoadError
from slipway.runtime.devices import choose_device, choose_dtype
from slipway.runtime.options import ModelServerOptions

log = logging.getLogger(__name__)


def load_config(options: ModelServerOptions) -> transformers.PreTrainedConfig:
    return transformers.AutoConfig.from_pretrained(options.model, **_source(options))


def find_file(options: ModelServerOptions, *path: str) -> str | None:
    """Where one of the model's files is, after downloading it if need be. None if the model has none."""
    name = os.path.normpath(os.path.join(*path))
    if os.path.isabs(name) or name.startswith(os.pardir):
        raise LoadError(f"{options.model} refers to {name}, which is outside its folder")
    found: str | None = cached_file(
        options.model,
        name,
        revision=options.revision,
        _raise_exceptions_for_missing_entries=False,
        # Offline, a file that is not in the hub's cache counts as a failure to connect.
        _raise_exceptions_for_connection_errors=False,
    )
    return found


def load_tokenizer(options: ModelServerOptions) -> transformers.PreTrainedTokenizerFast:
    source = _source(options) | {"revision": options.tokenizer_revision or options.revision}
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.tokenizer or options.model, **source)
    # Given no files, the library makes a tokenizer that knows only its special tokens.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise LoadError(
            f"{options.tokenizer or options.model} has no usable tokenizer: add its tokenizer.json"
        )
    return tokenizer


def load_network(
    options: ModelServerOptions, kind: Any = transformers.AutoModelForCausalLM, unused: tuple[str, ...] = ()
) -> transformers.PreTrainedModel:
    """Load the weights onto their device. Raises LoadError if a layer that is used lacks some."""
    device = choose_device(options)
    network, report = kind.from_pretrained(
        options.model, dtype=choose_dtype(options.dtype, device), output_loading_info=True, **_source(options)
    )
    # The library fills these with random numbers, and the model would be ready and write nonsense.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
        raise LoadError(f"{options.model} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    try:
        return network.to(device)
    except torch.OutOfMemoryError:
        size = f"{network.get_memory_footprint() / 2**30:.1f} GiB"
        raise LoadError(f"the model's weights take {size}, which is more than the GPU has free") from None


def limited_length(longest: int | None, asked: int | None, default: int) -> int:
    """The length that was asked for, or the default, but no more than the model allows."""
    wanted = asked or default
    if longest is None or longest < 1 or wanted <= longest:
        return wanted
    if asked:
        log.warning("--max-model-len is %d, but the model's context is only %d tokens", asked, longest)
    return longest


def _source(options: ModelServerOptions) -> dict[str, object]:
    return {
        "revision": options.revision,
        "code_revision": options.code_revision,
        "trust_remote_code": options.trust_remote_code,
    }
