"""Adds the guard to a pod template."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slipway.api.annotations import LISTEN_ON
from slipway.api.kserve import GUARD_CONTAINER
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import GUARD_LABEL, OPEN_PORTS_LABEL, Json
from slipway.kube.pod_security import restricted, under_the_users_choices
from slipway.kube.rules import containers_of
from slipway.planning.observed import Observed
from slipway.serving.containers import first_port
from slipway.serving.guard.certificates import ServingCertificate, certificate_for
from slipway.serving.guard.listening import move_to_loopback, relay_probes
from slipway.serving.model_server import ModelServer, ServerComponent
from slipway.serving.pod.sizing import small_container_resources
from slipway.serving.ports import GUARD_PORT_NAMES, front_container, is_grpc
from slipway.traffic.guard import (
    GUARD_HEALTH_PORT,
    GUARD_PORT,
    GUARD_READY_PATH,
    GUARD_VARIABLE,
    GuardRules,
    RelayedProbe,
    encode_guard_rules,
)
from slipway.traffic.table import AccessRule

_AUTHORITY_VOLUME = "slipway-cluster-authority"
# A mount here also keeps the token of the pod's account out of the container.
_ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True)
class Protection:
    """How the pods behind one Service are to be guarded."""

    access: AccessRule
    certificate: ServingCertificate | None

    @classmethod
    def of(cls, server: ModelServer, served: ServerComponent, observed: Observed) -> "Protection | None":
        """None for an open model, and on one machine, where the gateway alone checks tokens."""
        if server.access is None or not observed.backend.has_control_plane:
            return None
        return cls(server.access, certificate_for(server.workload, served.service_name, observed))

    @property
    def scheme(self) -> str:
        return "https" if self.certificate else "http"

    def guarded(
        self, template: Json, served: ServerComponent, listen_on: Sequence[str], observed: Observed
    ) -> Json:
        """A copy of `template` with a guard. Raises BlockedError if it cannot be protected."""
        template = copy.deepcopy(template)
        pod = template["spec"]
        _check_pod(pod, served)
        server = pod["containers"][0]
        move_to_loopback(server, listen_on)
        rules = GuardRules(
            access=self.access,
            port=first_port(front_container(pod)),
            keep_token=served.role != "predictor",
            timeout_seconds=served.upstream.timeout_seconds,
            loopback_ports=_ports_of(server, pod) if listen_on else (),
            probes=relay_probes(server) if listen_on else (),
            metrics=_relay_metrics(template["metadata"]["annotations"]),
            tls=self.certificate.files if self.certificate else None,
        )
        labels = template["metadata"]["labels"]
        labels[GUARD_LABEL] = self.scheme
        if open_container(pod, listen_on):
            labels[OPEN_PORTS_LABEL] = "true"
        volumes = [{"name": _AUTHORITY_VOLUME, "configMap": {"name": "kube-root-ca.crt"}}]
        mounts = [{"name": _AUTHORITY_VOLUME, "mountPath": _ACCOUNT_FOLDER, "readOnly": True}]
        if self.certificate:
            volumes.append(self.certificate.volume())
            mounts.append(self.certificate.mount())
        pod.setdefault("volumes", []).extend(volumes)
        pod.setdefault("initContainers", []).append(
            self._container(rules, pod, observed) | {"volumeMounts": mounts}
        )
        return template

    def _container(self, rules: GuardRules, pod: Json, observed: Observed) -> Json:
        security = restricted() | {"readOnlyRootFilesystem": True}
        return {
            "name": GUARD_CONTAINER,
            "image": observed.settings.storage_image,
            "imagePullPolicy": "IfNotPresent",
            "restartPolicy": "Always",
            "command": ["slipway", "gateway", "--guard"],
            "env": [{"name": GUARD_VARIABLE, "value": encode_guard_rules(rules)}],
            "ports": [
                {"name": GUARD_PORT_NAMES[self.scheme], "containerPort": GUARD_PORT},
                {"name": "guard-health", "containerPort": GUARD_HEALTH_PORT},
            ],
            "readinessProbe": {
                "httpGet": {"path": GUARD_READY_PATH, "port": GUARD_HEALTH_PORT},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
                "failureThreshold": 3,
            },
            "resources": small_container_resources(self.access.namespace, observed),
            "securityContext": under_the_users_choices(security, {}, pod),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }


def scheme_of(template: Json) -> str:
    """What the guard in this template speaks: http or https. Empty if it has none."""
    return str(template.get("metadata", {}).get("labels", {}).get(GUARD_LABEL, ""))


def open_container(pod: Json, listen_on: Sequence[str]) -> str:
    """The name of a container that may still listen on the pod's address. Empty if there is none."""
    server, *others = pod["containers"]
    if not listen_on:
        return str(server["name"])
    sidecars = [each for each in pod.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    listening = (each for each in (*others, *sidecars) if each.get("ports") or each is front_container(pod))
    return next((each["name"] for each in listening), "")


def guard_warnings(served: ServerComponent) -> Iterator[Problem]:
    pod = served.template["spec"]
    path = served.component.path
    if name := open_container(pod, served.listen_on):
        cause = (
            f"only a NetworkPolicy keeps callers from dialling the container {name} directly; some network"
            " plugins ignore policies, and a broader policy in the namespace opens it again"
        )
        remedy = f"name the flag or variable that sets the server's address in the annotation {LISTEN_ON.key}"
        if served.workers:
            remedy = "see that policies are enforced, since the pods of a group must reach each other"
        elif name != pod["containers"][0]["name"]:
            remedy = "have that container listen on 127.0.0.1, and declare no port for it"
        yield Problem(path, cause, remedy, warning=True, reason="NetworkPolicyOnly")
    if others := front_container(pod).get("ports", [])[1:]:
        numbers = ", ".join(str(port["containerPort"]) for port in others)
        cause = f"tokens are checked on the first port alone, so the Service leaves out {numbers}"
        yield Problem(path, cause, "send requests by HTTP to the first", warning=True)
    hooks = pod["containers"][0].get("lifecycle", {}).values()
    if served.listen_on and any("httpGet" in hook for hook in hooks if isinstance(hook, dict)):
        cause = "the kubelet cannot reach a lifecycle hook of a server that listens on loopback"
        yield Problem(path, cause, "make it an `exec` hook", warning=True)


def _check_pod(pod: Json, served: ServerComponent) -> None:
    path = served.component.path
    ports = [port for _, container in containers_of(pod) for port in container.get("ports", ())]
    if pod.get("hostNetwork") or any(port.get("hostPort") for port in ports):
        cause = "a pod that listens on its node's address cannot be protected"
        raise BlockedError(path, cause, "remove hostNetwork and hostPort")
    if any(map(is_grpc, front_container(pod).get("ports", [])[:1])):
        cause = "its first port is for gRPC, where tokens cannot be checked"
        raise BlockedError(path, cause, "list an HTTP port first")
    if taken := {GUARD_PORT, GUARD_HEALTH_PORT} & {port["containerPort"] for port in ports}:
        raise BlockedError(
            path, f"port {min(taken)} is needed to check tokens", "move the container to another"
        )
    if any(container.get("name") == GUARD_CONTAINER for _, container in containers_of(pod)):
        raise BlockedError(
            path, f"{GUARD_CONTAINER} is the name of the container that checks tokens", "use another"
        )


def _ports_of(server: Json, pod: Json) -> tuple[int, ...]:
    numbers = {
        port["containerPort"] for port in server.get("ports", ()) if port.get("protocol", "TCP") == "TCP"
    }
    if server is front_container(pod):
        numbers.add(first_port(server))
    return tuple(sorted(numbers))


def _relay_metrics(annotations: dict[str, str]) -> RelayedProbe | None:
    """Send Prometheus to the guard, in place, and return what the guard is to fetch for it."""
    port = annotations.get("prometheus.io/port", "")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5):
        return None
    annotations["prometheus.io/port"] = str(GUARD_HEALTH_PORT)
    return RelayedProbe(int(port), annotations.get("prometheus.io/path", "/metrics"))
