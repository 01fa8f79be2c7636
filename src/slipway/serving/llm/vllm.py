"""The command that starts vLLM for an LLMInferenceService, in its only pod or in each pod of a group."""

import json
import re
import shlex
from collections.abc import Iterator

from slipway.api.kserve import MODEL_PATH
from slipway.api.llm import LLM_PORT, LlmSpec, LoraAdapter
from slipway.kube.objects import Json
from slipway.serving.model_sources.credentials import literal

EXTRA_ARGUMENTS = "VLLM_ADDITIONAL_ARGS"
_RPC_PORT = 5555
# Sets `leader` to an IP address, which vLLM needs. A new name may not resolve at once.
_FIND_LEADER = """leader=$LWS_LEADER_ADDRESS
until [ "$leader" = 127.0.0.1 ] || found=`getent hosts "$leader"`; do
  echo "waiting for $leader"; sleep 1
done
found=${found:-$leader}
leader=${found%% *}
"""
# Under KServe a shell reads both the variable and the container's `args`, and manifests quote them to suit.
# The variable's lines are joined first, since all but the first would be lost.
_START = rf"""extra=`printf %s "${EXTRA_ARGUMENTS}" | sed 's/[\\]$//' | tr '\n' ' '`
eval "exec \"\$@\" $extra $given"
"""


def published_name(namespace: str, model: str) -> str:
    """The second name of a model or an adapter, which is unique among those behind one Gateway."""
    return f"publishers/{namespace}/models/{model}"


def adapter_path(adapter: LoraAdapter) -> str:
    folder = re.sub(r"[^\w.-]", "-", adapter.name, flags=re.ASCII)
    return f"/mnt/lora/{folder if folder.strip('.') else 'adapter'}"


def shell_text(server: Json) -> str:
    """What the command has a shell read as further arguments."""
    extra = [each.get("value", "") for each in server.get("env", ()) if each["name"] == EXTRA_ARGUMENTS]
    return " ".join([*extra, *server.get("args", ())]).replace("\\\n", " ")


def vllm_command(spec: LlmSpec, namespace: str, *, is_worker: bool, has_pod_network: bool) -> list[str]:
    """The container's `args` follow it."""
    name = spec.model.name
    words = ["vllm", "serve", MODEL_PATH, "--served-model-name", name, published_name(namespace, name)]
    if not is_worker:
        words += ["--port", str(LLM_PORT)]
    if not has_pod_network:
        words += ["--host", "127.0.0.1"]
    words += _lora_flags(spec, namespace)
    words += _size_flags(spec)
    line = f"set -- {literal(shlex.join(words))}"
    lines = ['given="$*"\n']
    if spec.worker is not None:
        lines.append(_FIND_LEADER)
        line += f" {_group_flags(spec, is_worker)}"
    return ["sh", "-c", "".join([*lines, line, "\n", _START]), "vllm"]


def _lora_flags(spec: LlmSpec, namespace: str) -> Iterator[str]:
    lora = spec.model.lora
    if not lora.adapters:
        return
    yield from ("--enable-lora", "--lora-modules")
    for adapter in sorted(lora.adapters, key=lambda each: each.name):
        for name in (adapter.name, published_name(namespace, adapter.name)):
            yield json.dumps({"name": name, "path": adapter_path(adapter)})
    limits = {"lora-rank": lora.max_rank, "loras": lora.max_adapters, "cpu-loras": lora.max_cpu_adapters}
    yield from (f"--max-{name}={value}" for name, value in limits.items() if value)


def _size_flags(spec: LlmSpec) -> Iterator[str]:
    parallelism = spec.parallelism
    sizes = {"tensor": parallelism.tensor, "pipeline": parallelism.pipeline, "data": parallelism.data}
    yield from (f"--{name}-parallel-size={size}" for name, size in sizes.items() if size)
    if parallelism.expert:
        yield "--enable-expert-parallel"


def _group_flags(spec: LlmSpec, is_worker: bool) -> str:
    """The flags by which the pods find each other, as text for the shell."""
    parallelism = spec.parallelism
    if parallelism.data:
        flags = [
            f"--data-parallel-size-local={parallelism.data_local}",
            '--data-parallel-address="$leader"',
            f"--data-parallel-rpc-port={parallelism.data_rpc_port or _RPC_PORT}",
        ]
        if is_worker:
            flags.append(f"--data-parallel-start-rank=$((LWS_WORKER_INDEX * {parallelism.data_local}))")
        else:
            flags.append('--api-server-count="${VLLM_API_SERVER_COUNT:-8}"')
    else:
        flags = [
            "--distributed-executor-backend=mp",
            '--nnodes="$LWS_GROUP_SIZE"',
            '--node-rank="$LWS_WORKER_INDEX"',
            '--master-addr="$leader"',
        ]
    if is_worker:
        flags.append("--headless")
    return " ".join(flags)
