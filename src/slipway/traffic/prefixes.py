"""Recognises prompts that begin alike, so that they can go to the pod that has their beginning cached."""

import json
import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from hashlib import blake2b

BLOCK_CHARACTERS = 256
MAX_BLOCKS = 128
REMEMBERED_BLOCKS = 8192
# No more than this of any field is parsed, since one long parse would stall every stream.
PARSED_BYTES = 256 * 2**10

_PROMPT_PATHS = ("/completions", "/responses", "/messages")
# A quotation mark inside a JSON string is escaped, so these match only keys.
_MODEL = re.compile(rb'"model"\s*:\s*(?=")')
_INSTRUCTIONS = re.compile(rb'"(?:instructions|system)"\s*:\s*(?=["\[])')
_CONVERSATION = re.compile(rb'"(?:messages|input|prompt)"\s*:\s*(?=["\[])')
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()


def takes_a_prompt(method: str, path: str) -> bool:
    return method == "POST" and path.partition("?")[0].endswith(_PROMPT_PATHS)


def prompt_blocks(body: bytes) -> list[bytes]:
    """Hash the prompt's whole blocks. Each hash covers the model's name and all the text up to there."""
    text = _field_text(_INSTRUCTIONS, body) + _field_text(_CONVERSATION, body)
    digest = blake2b(_as_bytes(_field_text(_MODEL, body)) + b"\0", digest_size=8)
    blocks = []
    for number in range(min(len(text) // BLOCK_CHARACTERS, MAX_BLOCKS)):
        start = number * BLOCK_CHARACTERS
        digest.update(_as_bytes(text[start : start + BLOCK_CHARACTERS]))
        blocks.append(digest.digest())
    return blocks


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _field_text(key: re.Pattern[bytes], body: bytes) -> str:
    """The beginning of a field's value, in a form that does not depend on how a client writes JSON."""
    # Clients write the short fields either before a long conversation or after it.
    found = key.search(body, 0, PARSED_BYTES)
    if not found and len(body) > PARSED_BYTES:
        found = key.search(body, len(body) - PARSED_BYTES)
    if not found:
        return ""
    source = body[found.end() : found.end() + PARSED_BYTES].decode(errors="replace")
    text = ""
    for item in _items(source):
        text += item
        if len(text) >= BLOCK_CHARACTERS * MAX_BLOCKS:
            break
    return text


def _items(source: str) -> Iterator[str]:
    """Yield the string that the source begins with, or each item of the list that it begins with."""
    is_list = source.startswith("[")
    position = 1 if is_list else 0
    # A list of token numbers has an item for every few characters, and each costs a call of the decoder.
    for _ in range(1024):
        if separator := _BETWEEN_ITEMS.match(source, position):
            position = separator.end()
        if source.startswith("]", position):
            return
        try:
            value, position = _DECODER.raw_decode(source, position)
            yield _item_text(value)
        except (ValueError, RecursionError):
            # The item is longer than what is parsed. The same client will write it the same way again.
            yield source[position:]
            return
        if not is_list:
            return


def _item_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and isinstance(value.get("content"), str):
        return f"{value.get('role')}\n{value['content']}\n"
    return json.dumps(value, ensure_ascii=False, sort_keys=True) + "\n"


class PrefixMemory:
    """The blocks that were most lately sent to one pod."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[bytes, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._blocks)

    def match(self, blocks: Sequence[bytes]) -> int:
        """Count the leading blocks that the pod has seen."""
        for count, block in enumerate(blocks):
            if block not in self._blocks:
                return count
        return len(blocks)

    def remember(self, blocks: Sequence[bytes]) -> None:
        # Backwards, so that a prompt is forgotten from its end, and what is left of it still matches.
        for block in reversed(blocks):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > REMEMBERED_BLOCKS:
            self._blocks.popitem(last=False)
