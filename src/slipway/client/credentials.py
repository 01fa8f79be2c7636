"""Where the API server is and who we are: from a pod's service account, or from a kubeconfig."""

import math
import os
import ssl
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from yarl import URL

from slipway.errors import UserError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# The kubelet replaces a pod's token well before it expires.
_TOKEN_REREAD_SECONDS = 60


@dataclass(frozen=True)
class Credentials:
    """Everything that one request needs to reach the API server and be recognised by it."""

    server: str
    namespace: str
    tls: ssl.SSLContext | bool
    authorization: str = ""
    # The headers that ask the server to act for someone else.
    impersonation: tuple[tuple[str, str], ...] = ()
    proxy: URL | None = None
    # Seconds until these must be loaded again.
    good_for: float = math.inf


@dataclass(frozen=True)
class Login:
    """Says where to load credentials from: a kubeconfig and its context, or else the pod's own account."""

    kubeconfig: str | None = None
    context: str | None = None
    # Load only the server's address and certificate. The caller adds each user's own token.
    anonymous: bool = False

    @property
    def paths(self) -> str:
        return self.kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")

    @property
    def in_pod(self) -> bool:
        return not self._has_a_kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ

    @property
    def knows_no_cluster(self) -> bool:
        """Whether there is no kubeconfig at all. One that is named, but missing, is a mistake instead."""
        return not (self._has_a_kubeconfig or self.in_pod)

    @property
    def _has_a_kubeconfig(self) -> bool:
        named = self.kubeconfig or self.context or os.environ.get("KUBECONFIG")
        return bool(named) or Path(self.paths).exists()

    async def load(self) -> Credentials:
        if self.in_pod:
            return _from_service_account(self.anonymous)
        # Imported late, since an operator in a pod should not hold that library in memory.
        from slipway.client.kubeconfig import read_kubeconfig

        return await read_kubeconfig(self.paths, self.context, self.anonymous)


def _from_service_account(anonymous: bool) -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    authority = f"[{host}]" if ":" in host else host
    server = f"https://{authority}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"
    try:
        tls = _tls_context((SERVICE_ACCOUNT / "ca.crt").read_text())
        if anonymous:
            return Credentials(server, "default", tls)
        return Credentials(
            server=server,
            namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
            tls=tls,
            authorization=f"Bearer {(SERVICE_ACCOUNT / 'token').read_text().strip()}",
            good_for=_TOKEN_REREAD_SECONDS,
        )
    except OSError as error:
        raise UserError(f"cannot read the pod's service account ({error}); let it mount its token") from None


@cache
def _tls_context(authority: str) -> ssl.SSLContext:
    # Connections are pooled by context, so a new token must not bring a new one.
    tls = ssl.create_default_context(cadata=authority)
    # Python 3.13 demands extensions that many clusters' own authorities lack.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls
