"""A real etcd, API server and controller manager on loopback. With no node, pods stay Pending."""

import contextlib
import http.client
import json
import os
import secrets
import ssl
from pathlib import Path
from typing import Any, Self

import trustme

from tests.harness import downloads
from tests.harness.cluster import Cluster
from tests.harness.daemons import Daemons, free_port
from tests.harness.direct_reads import read_directly
from tests.harness.isolation import isolate_environment

SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
# At /api and /apis, the first type gives every resource in one answer. Other paths fall back on the second.
ACCEPTED_TYPES = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"


class ControlPlane(Cluster):
    """Runs for the length of a `with` block. Needs no root. Each daemon's log is in `folder`."""

    url: str
    token: str
    ca_file: Path
    folder: Path

    def __init__(self, *, controller_qps: int = 1000, checks_owners: bool = True) -> None:
        """`checks_owners` makes it ask, as OpenShift does, whether a child's maker may block its owner."""
        self._controller_qps = controller_qps
        self._checks_owners = checks_owners
        self._programs = downloads.control_plane_programs() / "bin"

    def __enter__(self) -> Self:
        isolate_environment()
        with contextlib.ExitStack() as stack:
            self._daemons = stack.enter_context(Daemons())
            self.folder = self._daemons.folder
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def env(self) -> dict[str, str]:
        return super().env | {
            # After the Python environment, whose `python` and `slipway` must stay first.
            "PATH": os.environ["PATH"].replace(os.pathsep, f"{os.pathsep}{self._programs}{os.pathsep}", 1),
            "KUBECACHEDIR": str(self.folder / "kubectl-cache"),
        }

    def get(self, *args: object) -> Any:
        return read_directly(self._fetch_json, args) or super().get(*args)

    def stop_apiserver(self) -> None:
        """Kills it, so that clients see their connections break."""
        self._daemons.kill("kube-apiserver")

    def start_apiserver(self) -> None:
        """Starts it on the same port, with the same data, and waits until it is ready."""
        admission_flags = []
        if self._checks_owners:
            admission_flags.append("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
        self._launch(
            "kube-apiserver",
            *self._apiserver_address_flags(),
            f"--secure-port={self._port}",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            *admission_flags,
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
        )
        self._daemons.wait_until(lambda: self._answers("/readyz"), "the API server")

    def restart_controller_manager(self) -> None:
        """Makes the garbage collector learn of new CRDs now; by itself it looks every 30 seconds."""
        self._daemons.kill("kube-controller-manager")
        self._start_controller_manager()

    def restart_etcd(self) -> None:
        """Kills it and starts it on the same data. The API server stays up, and reconnects."""
        self._daemons.kill("etcd")
        self._start_etcd()
        self._daemons.wait_until(lambda: self._answers("/api/v1/namespaces/default"), "etcd")

    def compact(self) -> None:
        """Makes etcd forget all history. The API server's watch cache keeps its own until it restarts."""
        revision = self._ask_etcd("range", key="AA==")["header"]["revision"]
        answer = self._ask_etcd("compaction", revision=revision, physical=True)
        if "error" in answer and "has been compacted" not in answer["error"]:
            raise RuntimeError(f"etcd did not compact: {answer}")

    def _start(self) -> None:
        self._start_api()
        self._start_controllers()

    def _start_api(self) -> None:
        self._port = free_port()
        self._etcd_port = free_port()
        self._etcd_peer_port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self._write_credentials()
        self._start_etcd()
        self.start_apiserver()

    def _start_controllers(self) -> None:
        self._start_controller_manager()
        self._daemons.wait_until(
            lambda: self._answers("/api/v1/namespaces/default/serviceaccounts/default"),
            "the controller manager",
        )

    def _apiserver_address_flags(self) -> list[str]:
        # A loopback address may not be published as an endpoint, and no pod runs here to need one.
        return [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ]

    def _write_credentials(self) -> None:
        self.token = secrets.token_hex(16)
        self.ca_file = self.folder / "ca.crt"
        self.kubeconfig = self.folder / "kubeconfig"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        server = authority.issue_cert("127.0.0.1", "localhost", API_SERVICE_ADDRESS, "kubernetes.default.svc")
        server.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        trustme.CA().private_key_pem.write_to_path(self.folder / "service-accounts.key")
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": "admin", "namespace": "default"}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig, indent=2))

    def _start_etcd(self) -> None:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._etcd_peer_port))
        self._launch(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--logger=zap",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )

    def _start_controller_manager(self) -> None:
        self._launch(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=service-accounts.key",
            "--flex-volume-plugin-dir=volume-plugins",
            f"--kube-api-qps={self._controller_qps}",
            f"--kube-api-burst={self._controller_qps}",
        )

    def _launch(self, program: str, *flags: str) -> None:
        self._daemons.start(program, self._programs / program, *flags)

    def _answers(self, path: str) -> bool:
        return self._fetch(path) is not None

    def _fetch_json(self, path: str) -> Any:
        body = self._fetch(path)
        return None if body is None else json.loads(body)

    def _fetch(self, path: str) -> bytes | None:
        """The body of the API server's answer, or None unless its status is 200."""
        context = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=context, timeout=5)
        headers = {"Authorization": f"Bearer {self.token}", "Accept": ACCEPTED_TYPES}
        try:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def _ask_etcd(self, method: str, **request: object) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port)) as connection:
            connection.request("POST", f"/v3/kv/{method}", json.dumps(request))
            return json.load(connection.getresponse())
