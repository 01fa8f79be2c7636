"""Stands in for `kubectl exec`, by which the launcher of a kubeflow.org/v1 MPIJob starts its ranks.

There is no API server here, and the engine's socket must stay out of containers. So the launcher gets a
script that leaves its arguments in a folder, and we run the command in the worker that they name.
"""

import asyncio
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from slipway.local.containers.flags import Bind
from slipway.local.entrances import Entrance, entrances_of
from slipway.local.process import Process, only_lines
from slipway.planning.hints import KUBECTL_FOLDER

_POLL_SECONDS = 0.1
_LARGEST_REQUEST = 2**20
_SCRIPT = f"""#!/bin/sh
draft=$(mktemp {KUBECTL_FOLDER}/requests/XXXXXXXX) || exit
printf '%s\\0' "$@" > "$draft"
chmod 644 "$draft"
mv "$draft" "$draft.request"
reply={KUBECTL_FOLDER}/${{draft##*/}}
until [ -e "$reply.code" ]; do sleep 0.2; done
cat "$reply.output"
exit "$(cat "$reply.code")"
"""


class KubectlStandIn:
    """Serves one launcher, which may enter only the pods named in `targets`."""

    def __init__(self, folder: Path, run_folder: Path, targets: Collection[str]) -> None:
        # The launcher can write only to the second.
        self._replies = folder / "kubectl"
        self._requests = folder / "requests"
        self._run_folder = run_folder
        self._targets = targets
        self.binds = [
            Bind(str(self._replies), KUBECTL_FOLDER, read_only=True),
            Bind(str(self._requests), f"{KUBECTL_FOLDER}/requests", read_only=False),
        ]
        (self._replies / "requests").mkdir(parents=True)
        self._replies.chmod(0o755)
        self._requests.mkdir()
        self._requests.chmod(0o777)
        (self._replies / "kubectl").write_text(_SCRIPT)
        (self._replies / "kubectl").chmod(0o755)
        self._serving = asyncio.create_task(self._serve())

    async def close(self) -> None:
        self._serving.cancel()
        await asyncio.gather(self._serving, return_exceptions=True)

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                for request in self._requests.glob("*.request"):
                    with suppress(OSError):
                        tasks.create_task(self._answer(request.stem, _take(request)))
                await asyncio.sleep(_POLL_SECONDS)

    async def _answer(self, name: str, words: list[str]) -> None:
        with (self._replies / f"{name}.output").open("w") as output:
            os.fchmod(output.fileno(), 0o644)
            entrance, command = self._read(words)
            if entrance and command:
                process = await Process.start(entrance.launch(command))
                code = await process.wait(only_lines(lambda line: print(line, file=output)))
            else:
                print("without a cluster, kubectl can only `exec` in this job's running workers", file=output)
                code = 1
        draft = self._replies / f"{name}.draft"
        draft.write_text(str(code))
        draft.chmod(0o644)
        draft.replace(self._replies / f"{name}.code")

    def _read(self, words: list[str]) -> tuple[Entrance | None, list[str]]:
        match words:
            case ["exec", pod, "--", *command]:
                container = ""
            case ["exec", pod, "--container" | "-c", container, "--", *command]:
                pass
            case _:
                return None, []
        entrances = (
            each for each in entrances_of(self._run_folder) if each.pod == pod and pod in self._targets
        )
        named = (
            each for each in entrances if each.container == container or (each.is_main and not container)
        )
        return next(named, None), command


def _take(request: Path) -> list[str]:
    """Read a request and remove it. A container made it, so it may be a link or a pipe."""
    try:
        with open(os.open(request, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            is_plain = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            return os.fsdecode(file.read(_LARGEST_REQUEST)).split("\0")[:-1] if is_plain else []
    finally:
        request.unlink()
