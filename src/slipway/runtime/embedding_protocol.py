"""What a client may ask of an embedding model, in OpenAI's terms, and the shape of the reply."""

import base64
import struct
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from slipway.runtime.protocol import Count, RequestError

# As at OpenAI.
MAX_INPUTS = 2048


class EmbeddingRequest(Struct, kw_only=True):
    """The body of POST /v1/embeddings."""

    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    # vLLM's: how many tokens of each input to keep. -1 keeps as many as fit.
    truncate_prompt_tokens: int | None = None

    @property
    def inputs(self) -> list[str | list[int]]:
        """Each input, as text or as tokens. Raises RequestError for too many, or a muddled list."""
        if isinstance(self.input, str):
            return [self.input]
        tokens = [item for item in self.input if isinstance(item, int)]
        inputs = [item for item in self.input if not isinstance(item, int)]
        if tokens and inputs:
            raise RequestError(400, "`input` mixes single tokens with whole inputs.", param="input")
        if len(inputs) > MAX_INPUTS:
            raise RequestError(400, f"A request may have at most {MAX_INPUTS} inputs.", param="input")
        return inputs or [tokens]


def embeddings_reply(model: str, request: EmbeddingRequest, vectors: list[list[float]], tokens: int) -> bytes:
    def encoded(vector: list[float]) -> list[float] | str:
        if request.encoding_format == "float":
            return vector
        return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

    data = [
        {"object": "embedding", "index": index, "embedding": encoded(vector)}
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return msgspec.json.encode({"object": "list", "model": model, "data": data, "usage": usage})
