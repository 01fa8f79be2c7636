"""The pods that an LLMInferenceService starts from. They have the image, paths and probes of KServe's."""

from slipway.api.llm import LLM_CONTAINER, LLM_PORT, LlmSpec
from slipway.kube.objects import Json
from slipway.planning.settings import Settings
from slipway.serving.catalog import default_images
from slipway.serving.llm.vllm import vllm_command

_IMAGE_KEY = "llm-d-image"
_PROBES = {
    # An hour, where KServe allows ten minutes and so kills a large model just before it has loaded.
    "startupProbe": {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 1800},
    "readinessProbe": {"periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": 3},
    "livenessProbe": {"periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 10},
}
_SCRATCH_FOLDERS = {"home": "/home", "tmp-dir": "/tmp", "model-cache": "/models"}
# RDMA needs these to pin memory and to reach its devices.
_RDMA_CAPABILITIES = ("IPC_LOCK", "SYS_RAWIO", "NET_RAW")


def preset_for(spec: LlmSpec, namespace: str, settings: Settings) -> Json:
    """The part of a spec that lies below all configs."""
    preset = {"template": _pod(spec, namespace, settings, is_worker=False)}
    if spec.worker is not None:
        preset["worker"] = _pod(spec, namespace, settings, is_worker=True)
    return preset


def _pod(spec: LlmSpec, namespace: str, settings: Settings, *, is_worker: bool) -> Json:
    backend = settings.backend
    container: Json = {
        "name": LLM_CONTAINER,
        "image": settings.runtime_images.get(_IMAGE_KEY) or default_images()[_IMAGE_KEY],
        "command": vllm_command(
            spec, namespace, is_worker=is_worker, has_pod_network=backend.has_pod_network
        ),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod: Json = {"containers": [container], "terminationGracePeriodSeconds": 60}
    if not is_worker:
        container["ports"] = [{"name": "http", "containerPort": LLM_PORT, "protocol": "TCP"}]
        # The scheme is stated, or a Deployment that is taken over from KServe would keep its HTTPS.
        health = {"httpGet": {"path": "/health", "port": LLM_PORT, "scheme": "HTTP"}}
        container |= {probe: health | timing for probe, timing in _PROBES.items()}
    if backend.has_control_plane and spec.worker is None:
        # Requests go on arriving until every node has learned that the pod is leaving.
        container["lifecycle"] = {"preStop": {"exec": {"command": ["/bin/sleep", "15"]}}}
    # A local process has the user's own account and folders.
    if backend.runs_images:
        _confine(container, pod, spec)
    return pod


def _confine(container: Json, pod: Json, spec: LlmSpec) -> None:
    """Let the server run without root, and give it folders that it may write to."""
    capabilities = {"drop": ["ALL"]}
    if spec.worker is not None and spec.parallelism.data:
        capabilities["add"] = list(_RDMA_CAPABILITIES)
    container["securityContext"] = {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": capabilities,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    variables = {"HOME": "/home", "HF_HUB_CACHE": "/models", "VLLM_LOGGING_LEVEL": "INFO"}
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    mounts = _SCRATCH_FOLDERS | {"dshm": "/dev/shm"}
    container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path in mounts.items()]
    shared_memory = {"medium": "Memory", "sizeLimit": "1Gi" if spec.worker is None else "8Gi"}
    pod["volumes"] = [{"name": name, "emptyDir": {}} for name in _SCRATCH_FOLDERS]
    pod["volumes"].append({"name": "dshm", "emptyDir": shared_memory})
