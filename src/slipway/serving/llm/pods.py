"""Lays what users wrote for an LLMInferenceService's pods over the preset."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from slipway.api.llm import LLM_CONTAINER, LLM_PORT
from slipway.errors import BlockedError, FieldPath, Problem
from slipway.kube.merging import PROBES
from slipway.kube.objects import Json
from slipway.planning.settings import Settings
from slipway.serving.inference_service import ServedModel
from slipway.serving.llm.configs import CombinedSpec
from slipway.serving.llm.merging import merge_specs
from slipway.serving.llm.mistakes import check_pods
from slipway.serving.llm.presets import preset_for

_KSERVE_CERTIFICATES = "/var/run/kserve/tls"
_INFER_ROCE = "KSERVE_INFER_ROCE"


@dataclass
class LlmPods:
    """The pod specs of an LLMInferenceService, before the model is brought in. Each has its server first."""

    leader: Json
    worker: Json | None = None
    # Set if a runtime supplies the server. `leader` then holds only the other containers.
    served: ServedModel | None = None
    runs_our_command: bool = False
    warnings: list[Problem] = field(default_factory=list)


def written_server(pod: Json | None) -> Json:
    """The server's container in a pod spec as users wrote it. Empty if they wrote none."""
    containers: list[Json] = (pod or {}).get("containers", [])
    return next((container for container in containers if container.get("name") == LLM_CONTAINER), {})


def assemble_pods(combined: CombinedSpec, namespace: str, settings: Settings) -> LlmPods:
    """Raises BlockedError if the server could not start as it is written."""
    spec = combined.spec
    preset = {} if combined.has_own_preset else preset_for(spec, namespace, settings)
    # A deep copy, since the pods are changed in place from here on.
    fields = msgspec.json.decode(msgspec.json.encode(merge_specs([preset, combined.fields])))
    has_own_command = combined.has_own_preset or "command" in written_server(spec.template)
    pods = LlmPods(
        _with_server_first(fields.get("template", {}), ("spec", "template")),
        None if spec.worker is None else _with_server_first(fields["worker"], ("spec", "worker")),
        runs_our_command=not has_own_command,
    )
    server = pods.leader["containers"][0]
    ports = server.get("ports") or [{"containerPort": LLM_PORT}]
    server["ports"] = sorted(ports, key=lambda port: port["containerPort"] != LLM_PORT)
    pods.warnings += _use_plain_http(server, is_vllm=not has_own_command)
    if not has_own_command and "command" not in written_server(spec.worker):
        pods.warnings += check_pods(spec, pods.leader, pods.worker)
    if not has_own_command and _INFER_ROCE in {variable["name"] for variable in server.get("env", ())}:
        cause = f"{_INFER_ROCE} has no effect: the RoCE devices are not looked for"
        remedy = "set NCCL_IB_HCA, NCCL_IB_GID_INDEX and their like yourself"
        pods.warnings.append(Problem(("spec", "template"), cause, remedy, warning=True))
    if has_own_command and spec.model.lora.adapters and "--lora-modules" not in _launch_text(server):
        cause = "are fetched to /mnt/lora, but a command of your own is not told of them"
        path = ("spec", "model", "lora", "adapters")
        pods.warnings.append(Problem(path, cause, "give it --enable-lora and --lora-modules", warning=True))
    return pods


def _with_server_first(pod: Json, path: FieldPath) -> Json:
    server = written_server(pod)
    if not server:
        raise BlockedError(path, f"has no container named {LLM_CONTAINER}", "name the server so")
    mounts = [mount["mountPath"] for mount in server.get("volumeMounts", ())]
    if _KSERVE_CERTIFICATES in _launch_text(server) and _KSERVE_CERTIFICATES not in mounts:
        cause = f"reads a certificate from {_KSERVE_CERTIFICATES}, where Slipway mounts none"
        raise BlockedError(path, cause, "remove the --ssl flags, or mount a Secret there")
    return pod | {"containers": [server, *(each for each in pod["containers"] if each is not server)]}


def _launch_text(server: Json) -> str:
    return msgspec.json.encode([server.get(key) for key in ("command", "args", "env")]).decode()


def _use_plain_http(server: Json, *, is_vllm: bool) -> Iterator[Problem]:
    """Manifests for a KServe that has TLS turned on probe by HTTPS, which would kill a healthy server."""
    text = _launch_text(server).replace("_", "-")
    if "--ssl-certfile" in text or not (is_vllm or "vllm" in text):
        return
    actions = [server[probe].get("httpGet", {}) for probe in PROBES if probe in server]
    secure = [action for action in actions if action.get("scheme") == "HTTPS"]
    for action in secure:
        action["scheme"] = "HTTP"
    if secure:
        cause = "the server has no certificate, so it is probed by HTTP"
        yield Problem(("spec", "template"), cause, "remove `scheme: HTTPS`", warning=True)
