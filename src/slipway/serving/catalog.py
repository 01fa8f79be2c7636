"""The built-in runtimes, made from runtimes.yaml and params.env."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

import msgspec
import yaml

from slipway.api.annotations import LISTEN_ON
from slipway.api.kserve import (
    CLUSTER_RUNTIME,
    DEFAULT_PORT,
    KSERVE,
    LOCAL_COMMAND,
    MAIN_CONTAINER,
    ODH,
    OPENSHIFT_TEMPLATE,
    RUNTIME,
    TRANSFORMER_CONTAINER,
    WORKER_CONTAINER,
)
from slipway.kube.objects import Json, Record
from slipway.kube.pod_security import restricted
from slipway.planning.settings import OWN_REPOSITORY, OWN_TAG
from slipway.serving.containers import first_port, with_default_resources

MANAGED_BY = {"app.kubernetes.io/managed-by": "slipway"}

_TIMINGS = {
    # It allows an hour, for a large model, and probes often, so that a small one is not kept waiting.
    "startupProbe": {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 1800},
    "readinessProbe": {"periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": 3},
    # This one is patient, because a restart means loading the model again.
    "livenessProbe": {"periodSeconds": 30, "timeoutSeconds": 10, "failureThreshold": 10},
}


class _Server(Record, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One container of a runtime in runtimes.yaml."""

    image: str
    health: str | Json
    container: Json
    # The image's own user. If that is root, another user that the image works under.
    user: int
    script: str | None = None


class _Dashboard(Record, frozen=True):
    """How Open Data Hub's dashboard lists a runtime."""

    name: str
    protocol: str
    type: str


class _CatalogEntry(_Server, frozen=True):
    """One runtime in runtimes.yaml."""

    title: str
    chosen: tuple[str, ...] = ()
    offered: tuple[str, ...] = ()
    priority: int | None = None
    protocols: tuple[str, ...] = ()
    metrics: int = DEFAULT_PORT
    template: _Dashboard | None = None
    accelerators: tuple[str, ...] = ()
    family: str | None = None
    server: str | None = None
    locally: str | None = None
    listen_on: str | None = None
    transformer: _Server | None = None
    # KServe's stock runtimes ask for 1 CPU and 2Gi, and are limited to that.
    sized: bool = False
    shared_memory: bool = False
    # For a runtime of groups: "mp" or "ray". Its workers run the same container as its leader.
    executor: str | None = None


@cache
def _entries() -> dict[str, _CatalogEntry]:
    text = files(__package__).joinpath("runtimes.yaml").read_bytes()
    return msgspec.convert(yaml.load(text, yaml.CSafeLoader), dict[str, _CatalogEntry])


@cache
def default_images() -> Mapping[str, str]:
    """The images in params.env, by their keys. $(REPOSITORY) and $(TAG) there are the operator's."""
    text = files(__package__).joinpath("params.env").read_text()
    lines = text.replace("$(REPOSITORY)", OWN_REPOSITORY).replace("$(TAG)", OWN_TAG).splitlines()
    return {key: image for key, _, image in (line.partition("=") for line in lines)}


def cluster_runtimes(images: Mapping[str, str]) -> list[Json]:
    """A ClusterServingRuntime for each built-in runtime. `images` overrides the default images."""
    return [_runtime(CLUSTER_RUNTIME.kind, name, entry, images) for name, entry in _entries().items()]


def templates(images: Mapping[str, str], namespace: str) -> Iterator[Json]:
    """The OpenShift Templates that Open Data Hub's dashboard lists.

    The dashboard copies the runtime out of one, and never processes it as a template.
    """
    for name, entry in _entries().items():
        if entry.template:
            runtime = _runtime(RUNTIME.kind, name, entry, images)
            runtime["metadata"]["labels"] = {f"{ODH}dashboard": "true"}
            # Only OpenShift has Templates, and it chooses a pod's user itself.
            for container in runtime["spec"]["containers"]:
                del container["securityContext"]["runAsUser"]
            labels = {f"{ODH}dashboard": "true", f"{ODH}ootb": "true", **MANAGED_BY}
            annotations = {
                "description": entry.title,
                f"{ODH}modelServingSupport": '["single"]',
                f"{ODH}apiProtocol": entry.template.protocol,
                f"{ODH}model-type": json.dumps([entry.template.type]),
            }
            yield {
                "apiVersion": OPENSHIFT_TEMPLATE.api_version,
                "kind": OPENSHIFT_TEMPLATE.kind,
                "metadata": {
                    "name": entry.template.name,
                    "namespace": namespace,
                    "labels": labels,
                    "annotations": annotations,
                },
                "objects": [runtime],
            }


def _runtime(kind: str, name: str, entry: _CatalogEntry, images: Mapping[str, str]) -> Json:
    annotations = {
        "openshift.io/display-name": entry.title,
        f"{ODH}recommended-accelerators": json.dumps(entry.accelerators),
        f"{KSERVE}server-type": entry.server,
        LOCAL_COMMAND: entry.locally,
        LISTEN_ON.key: entry.listen_on,
    }
    main = _container(MAIN_CONTAINER, entry, images)
    spec: Json = {
        "annotations": _without_nones(
            {
                "prometheus.io/port": str(entry.metrics),
                "prometheus.io/path": "/metrics",
                f"{ODH}kserve-runtime": entry.family,
            }
        ),
        "multiModel": False,
        "supportedModelFormats": [
            *_formats(entry, entry.chosen, auto_select=True),
            *_formats(entry, entry.offered, auto_select=False),
        ],
        "containers": [with_default_resources(main) if entry.sized else main],
    }
    if entry.protocols:
        spec["protocolVersions"] = list(entry.protocols)
    if entry.transformer:
        spec["containers"].append(_container(TRANSFORMER_CONTAINER, entry.transformer, images))
    if entry.shared_memory:
        spec["containers"][0]["volumeMounts"] = [{"name": "devshm", "mountPath": "/dev/shm"}]
        spec["volumes"] = [{"name": "devshm", "emptyDir": {"medium": "Memory"}}]
    if entry.executor:
        spec["annotations"]["multinode/executor-backend"] = entry.executor
        spec["workerSpec"] = _worker_spec(spec)
    metadata = {"name": name, "labels": dict(MANAGED_BY), "annotations": _without_nones(annotations)}
    return {"apiVersion": RUNTIME.api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _worker_spec(spec: Json) -> Json:
    """A worker takes no requests, so it has no ports and no probes."""
    leader = spec["containers"][0]
    worker = {key: value for key, value in leader.items() if key not in ("ports", *_TIMINGS)}
    return {"containers": [worker | {"name": WORKER_CONTAINER}], "volumes": spec.get("volumes", [])}


def _formats(entry: _CatalogEntry, formats: tuple[str, ...], *, auto_select: bool) -> Iterator[Json]:
    for name, *versions in map(str.split, formats):
        for version in versions or [""]:
            yield _without_nones(
                {
                    "name": name,
                    "version": version or None,
                    "autoSelect": auto_select,
                    "priority": entry.priority,
                }
            )


def _container(name: str, server: _Server, images: Mapping[str, str]) -> Json:
    key = f"{server.image}-image"
    container: Json = {"name": name, "image": images.get(key) or default_images()[key], **server.container}
    container["ports"] = [
        port | {"protocol": "TCP"} for port in container.get("ports", [{"containerPort": DEFAULT_PORT}])
    ]
    container["env"] = [_variable(key, value) for key, value in container.get("env", {}).items()]
    if server.script:
        container["command"] = ["sh", "-c", _script(server.script), server.script]
    container["securityContext"] = restricted(server.user)
    # An autoscaler measures use against the request, and needs one on every container.
    container.setdefault("resources", {"requests": {"cpu": "1"}})
    health = server.health
    action = (
        {"httpGet": {"path": health, "port": first_port(container)}} if isinstance(health, str) else health
    )
    return {key: value for key, value in container.items() if value} | {
        probe: action | timing for probe, timing in _TIMINGS.items()
    }


def _variable(name: str, value: str | Json) -> Json:
    return {"name": name, "value" if isinstance(value, str) else "valueFrom": value}


@cache
def _script(name: str) -> str:
    """The script without its comments, so that rewording one changes no pod."""
    lines = files(__package__).joinpath(name).read_text().splitlines(keepends=True)
    return "".join(line for line in lines if line.strip() and not line.lstrip().startswith("#"))


def _without_nones(values: Json) -> Json:
    return {key: value for key, value in values.items() if value is not None}
