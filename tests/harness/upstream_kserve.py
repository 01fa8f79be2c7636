"""KServe's controller, in Standard mode and otherwise with the configuration that it ships."""

import base64
import json
from typing import Any

import trustme

from tests.harness.packagers import parse
from tests.harness.upstream import Peer, webhook_clients


class KServe(Peer):
    """The harness plays cert-manager's part."""

    variable = "SLIPWAY_KSERVE"
    kustomization = "config/overlays/standalone/kserve"
    namespace = "kserve"
    name = "kserve-controller-manager"

    def manifests(self) -> list[Any]:
        later_or_never = ("serving.kserve.io/", "cert-manager.io/")
        objects = [each for each in super().manifests() if not each["apiVersion"].startswith(later_or_never)]
        authority = self._issue_certificate()
        for each in objects:
            for client in webhook_clients(each):
                client["caBundle"] = authority
            if each["metadata"]["name"] == "inferenceservice-config":
                each["data"]["deploy"] = json.dumps({"defaultDeploymentMode": "Standard"})
            if each["kind"] == "Deployment":
                # Where there is a node, the process still stands in for the pod.
                each["spec"]["template"]["spec"]["nodeSelector"] = {"no-such": "node"}
        return objects

    def cluster_resources(self) -> list[Any]:
        """Its runtimes, and its ClusterStorageContainer."""
        folders = (self.source / "config" / name for name in ("runtimes", "storagecontainers"))
        return [each for folder in folders for each in parse(self._plane.kubectl("kustomize", folder).stdout)]

    def add_cluster_resources(self) -> None:
        text = "".join(map(json.dumps, self.cluster_resources()))
        self._plane.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", input=text)

    def _issue_certificate(self) -> str:
        authority = trustme.CA()
        issued = authority.issue_cert(f"kserve-webhook-server-service.{self.namespace}.svc")
        self._certificates.mkdir(parents=True, exist_ok=True)
        issued.cert_chain_pems[0].write_to_path(self._certificates / "tls.crt")
        issued.private_key_pem.write_to_path(self._certificates / "tls.key")
        return base64.b64encode(authority.cert_pem.bytes()).decode()

    def _own_flags(self) -> list[str]:
        return [
            f"--metrics-addr={self.metrics_address}",
            f"--health-probe-addr={self._health}",
            f"--webhook-port={self._webhook_port}",
        ]
