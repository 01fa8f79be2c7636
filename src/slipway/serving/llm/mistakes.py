"""What KServe accepts in an LLMInferenceService's pods, although no model would come to answer from them."""

import re
import shlex
from collections.abc import Iterator

from slipway.api.llm import LLM_CONTAINER, LLM_PORT, LlmSpec
from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.gpus import gpus_of
from slipway.kube.objects import Json
from slipway.serving.llm.vllm import shell_text

_TEMPLATE: FieldPath = ("spec", "template")
_WORKER: FieldPath = ("spec", "worker")
_PORT_FLAG = re.compile(r"(?:^| )--port[= ]([0-9]+)")
# What is left of {"key": ...} once a shell has taken the quotes.
_JSON_WITHOUT_QUOTES = re.compile(r"(--[\w.-]+=)?\{[\w-]+:")


def _warning(path: FieldPath, cause: str, remedy: str) -> Problem:
    return Problem(path, cause, remedy, warning=True)


def check_pods(spec: LlmSpec, leader: Json, worker: Json | None) -> Iterator[Problem]:
    """For the pods of the built-in command, each with its server first."""
    for path, pod in ((_TEMPLATE, leader), (_WORKER, worker)):
        if pod:
            yield from _check_server_name(pod, path)
            yield from _check_arguments(pod["containers"][0], path)
            yield from _check_gpus(spec, pod["containers"][0], path)
    if worker:
        yield from _check_worker(leader["containers"][0], worker["containers"][0])


def _check_server_name(pod: Json, path: FieldPath) -> Iterator[Problem]:
    server, *sidecars = pod["containers"]
    for sidecar in sidecars:
        if sidecar["name"] == "kserve-container" or (gpus_of(sidecar) and not gpus_of(server)):
            cause = f"the container {sidecar['name']} runs beside the built-in server, and not in its place"
            yield _warning(path, cause, f"name it {LLM_CONTAINER}")


def _check_arguments(server: Json, path: FieldPath) -> Iterator[Problem]:
    try:
        words = shlex.split(shell_text(server))
    except ValueError:
        yield _warning(path, "a shell reads the server's arguments, and a quote is not closed", "close it")
        return
    if broken := next(filter(_JSON_WITHOUT_QUOTES.match, words), None):
        cause = f"a shell reads the server's arguments, and leaves {quoted(broken)} of the JSON"
        yield _warning(path, cause, "put single quotes round it, inside the text")
    ports = _PORT_FLAG.findall(" ".join(words))
    if path == _TEMPLATE and ports and ports[-1] != str(LLM_PORT):
        yield _warning(path, f"has --port {ports[-1]}, but requests go to port {LLM_PORT}", "remove the flag")


def _check_gpus(spec: LlmSpec, server: Json, path: FieldPath) -> Iterator[Problem]:
    parallelism = spec.parallelism
    stages = (parallelism.pipeline or 1) if spec.worker is None else 1
    ranks = (parallelism.tensor or 1) * (parallelism.data_local or 1) * stages
    if 0 < gpus_of(server) < ranks:
        cause = (
            f"has too few GPUs: parallelism puts {ranks} ranks in the pod, and it asks for {gpus_of(server)}"
        )
        yield _warning(path, cause, f"ask for {ranks}")


def _check_worker(server: Json, worker: Json) -> Iterator[Problem]:
    lacking = {
        "image": worker["image"] != server["image"],
        "GPUs": gpus_of(server) and not gpus_of(worker) and "claims" not in worker.get("resources", {}),
        "arguments": shell_text(server).strip() and not shell_text(worker).strip(),
    }
    if names := [name for name, is_lacking in lacking.items() if is_lacking]:
        cause = f"takes nothing from template, and so lacks the leader's {', '.join(names)}"
        yield _warning(_WORKER, cause, "repeat that here")
