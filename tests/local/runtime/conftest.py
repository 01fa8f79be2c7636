import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.daemons import free_port
from tests.harness.waiting import eventually


class ModelServer:
    """The real server, in a process of its own."""

    # Every client here sends it, and a server that was given no key takes no notice.
    KEY = "open-sesame"

    def __init__(self, folder: Path, name: str, logs: Path, *arguments: str) -> None:
        self.name = name
        self.log = logs / f"{name}.log"
        port = free_port()
        self.address = ("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.KEY, max_retries=0)
        command = [sys.executable, "-m", "slipway.runtime", f"--model={folder}", f"--name={name}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, f"--port={port}", *arguments],
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
        self.first_health = eventually(self.health, timeout=60)

    def fetch(
        self, path: str, body: bytes | dict | None = None, headers: dict | None = None
    ) -> tuple[int, str]:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        if headers is None:
            headers = {"Authorization": f"Bearer {self.KEY}"}
        request = urllib.request.Request(self.url + path, data, headers)
        try:
            with urllib.request.urlopen(request, timeout=120) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def health(self) -> int | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server has ended:\n{self.log.read_text()}")
        try:
            return self.fetch("/health", headers={})[0]
        except urllib.error.URLError:
            return None

    def ready(self) -> "ModelServer":
        eventually(lambda: self.health() == 200, timeout=180, what=f"{self.name} to load")
        return self

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.fetch("/metrics", headers={})[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == (name, labels))

    def complete(self, prompt, max_tokens: int = 4, **options):
        return self.client.completions.create(
            model=self.name, prompt=prompt, max_tokens=max_tokens, **options
        )

    def chat(self, question: str, **options):
        messages = [{"role": "user", "content": question}]
        return self.client.chat.completions.create(model=self.name, messages=messages, **options)


@pytest.fixture(scope="module")
def start_server(tmp_path_factory) -> Iterator:
    started: list[ModelServer] = []

    def start(folder: Path, name: str, *arguments: str) -> ModelServer:
        started.append(ModelServer(folder, name, tmp_path_factory.mktemp("server"), *arguments))
        return started[-1]

    yield start
    for server in started:
        server.process.kill()
        server.process.wait()
