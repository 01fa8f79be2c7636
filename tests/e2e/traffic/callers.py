"""People who use a model through OpenAI's own client, and keep a record of how each request went."""

import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import openai

CALL_HEADER = "x-test-call"


@dataclass(frozen=True)
class Outcome:
    """How one request ended."""

    call: str
    started: float
    seconds: float
    # 0 for a connection that broke or timed out.
    status: int
    # The version of the model that answered. It is empty unless the whole answer arrived.
    version: str = ""
    error: str = ""


class Caller:
    """One way to a model, with one token. It never retries, so no failure is hidden."""

    def __init__(self, url: str, token: str | None = None, host: str = "", timeout: float = 120) -> None:
        self._headers = {"Host": host} if host else {}
        if token is None:
            self._headers["Authorization"] = openai.omit
        self._client = openai.OpenAI(
            base_url=f"{url}/v1", api_key=token or "none", max_retries=0, timeout=timeout
        )

    def ask(self, tokens: int = 1) -> Outcome:
        """An answer of more than one token is streamed."""
        call = uuid.uuid4().hex
        started = time.monotonic()
        try:
            words = self._answer(call, tokens).split()
        except openai.APIStatusError as error:
            return Outcome(call, started, time.monotonic() - started, error.status_code, error=error.message)
        except Exception as error:
            # A stream that breaks raises the errors of the library beneath.
            cause = f"{self._client.base_url}: {error.__cause__ or error!r}"
            return Outcome(call, started, time.monotonic() - started, 0, error=cause)
        seconds = time.monotonic() - started
        if len(words) != tokens or len(set(words)) != 1:
            return Outcome(call, started, seconds, 200, error=f"the answer ended cleanly as {words}")
        return Outcome(call, started, seconds, 200, words[0])

    def ask_many(self, count: int, at_once: int) -> list[Outcome]:
        with ThreadPoolExecutor(at_once) as threads:
            return list(threads.map(lambda _: self.ask(), range(count)))

    def _answer(self, call: str, tokens: int) -> str:
        answer = self._client.chat.completions.create(
            model="chat",
            messages=[{"role": "user", "content": "Which version are you?"}],
            max_tokens=tokens,
            stream=tokens > 1,
            extra_headers=self._headers | {CALL_HEADER: call},
        )
        if tokens == 1:
            return answer.choices[0].message.content
        return "".join(chunk.choices[0].delta.content for chunk in answer)


class SteadyLoad:
    """For the length of a `with` block, each caller asks one question after another."""

    def __init__(self, callers: Sequence[Caller], tokens: int = 20, pause: float = 0.02) -> None:
        self.outcomes: list[Outcome] = []
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._keep_asking, args=(caller, tokens, pause), daemon=True)
            for caller in callers
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        # Each request has a time limit.
        for thread in self._threads:
            thread.join()

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.version]

    def _keep_asking(self, caller: Caller, tokens: int, pause: float) -> None:
        while not self._stopping.wait(pause):
            outcome = caller.ask(tokens)
            self.outcomes.append(outcome)
            if not outcome.version:
                # A refusal comes at once, and a tight loop of them would take the cores from the cluster.
                self._stopping.wait(0.2)
