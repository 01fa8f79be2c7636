"""The shapes of OpenAI's replies, whole and in chunks."""

import time
import uuid
from typing import Any

Json = dict[str, Any]


class Reply:
    """Makes the JSON of one response, or of each chunk of a stream. All share one ID."""

    def __init__(self, model: str, *, chat: bool, stream: bool) -> None:
        self._chat = chat
        self._stream = stream
        self._role = {"role": "assistant"}
        chat_object = "chat.completion.chunk" if stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_object if chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }

    def with_text(self, text: str, finish_reason: str | None = None) -> Json:
        choice: Json = {"index": 0, "logprobs": None, "finish_reason": finish_reason}
        if self._chat:
            choice["delta" if self._stream else "message"] = self._role | {"content": text}
            # Clients join the chunks field by field, so the role is said once.
            self._role = {}
        else:
            choice["text"] = text
        return self._head | {"choices": [choice]}

    def with_no_choice(self) -> Json:
        return self._head | {"choices": []}
