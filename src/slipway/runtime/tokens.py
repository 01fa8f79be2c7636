"""Turns a client's text into tokens, and checks those that it sends itself."""

from collections.abc import Iterable

import transformers

from slipway.runtime.protocol import RequestError

# Of a longer text, only this much is tokenized at first, to see whether it can fit.
FIRST_TRIAL_CHARACTERS = 16_384
# Cutting a text inside a word changes the tokens near the cut, but never this many.
CUT_TOKENS = 256


def enough_of(text: str, tokenizer: transformers.PreTrainedTokenizerFast, context: int) -> str:
    """The whole text, or a beginning that already overflows the context.

    The tokenizer takes some 200 times a text's size in memory, so it is given no more than could fit.
    """
    length = FIRST_TRIAL_CHARACTERS
    while length < len(text):
        if len(tokenizer.encode(text[:length], verbose=False)) > context + CUT_TOKENS:
            break
        length *= 2
    return text[:length]


def check_tokens(tokens: Iterable[int], vocabulary: int, field: str) -> None:
    # Left to the model, one of these would end every request in its batch.
    if not all(0 <= token < vocabulary for token in tokens):
        raise RequestError(400, f"`{field}` has a token outside 0 to {vocabulary - 1}.", param=field)
