"""Decides whether a protected service speaks TLS, and mounts its certificate."""

from typing import NamedTuple

from slipway.api.annotations import TLS_SECRET
from slipway.kube.objects import Json, Workload
from slipway.planning.observed import Observed
from slipway.serving.openshift import assigns_users
from slipway.traffic.graph import ISSUER_SUFFIX
from slipway.traffic.table import TlsFiles

# OpenShift makes a certificate for a Service that has this annotation, in the Secret that it names.
_SERVING_CERTIFICATE = "service.beta.openshift.io/serving-cert-secret-name"
# OpenShift keeps this in every namespace.
_SERVICE_AUTHORITY = "openshift-service-ca.crt"
# The key under which cert-manager and others keep the issuer's certificate. A Secret need not have it.
_ISSUER = "ca.crt"
_VOLUME = "slipway-tls"
_FOLDER = "/var/run/slipway/tls"


class ServingCertificate(NamedTuple):
    """The Secret with which a Service's guards and gateway prove who they are."""

    secret: str
    is_openshifts: bool

    @property
    def files(self) -> TlsFiles:
        own = (f"{_FOLDER}/tls.crt", f"{_FOLDER}/tls.key")
        if self.is_openshifts:
            return TlsFiles(*own, authority=f"{_FOLDER}/service-ca.crt")
        return TlsFiles(*own, issuer=f"{_FOLDER}/{_ISSUER}")

    @property
    def service_annotations(self) -> dict[str, str]:
        return {_SERVING_CERTIFICATE: self.secret} if self.is_openshifts else {}

    @property
    def trusted_file(self) -> str:
        """What a caller's file of the certificate to trust is named."""
        return "service-ca.crt" if self.is_openshifts else f"secret-{self.secret}.crt"

    def trusted_source(self) -> Json:
        """The source of `trusted_file` in a projected volume. It does not hold the key."""
        if self.is_openshifts:
            return {"configMap": {"name": _SERVICE_AUTHORITY}}
        items = [
            {"key": "tls.crt", "path": self.trusted_file},
            {"key": _ISSUER, "path": self.trusted_file + ISSUER_SUFFIX},
        ]
        return {"secret": {"name": self.secret, "items": items, "optional": True}}

    def volume(self) -> Json:
        sources = [{"secret": {"name": self.secret}}]
        if self.is_openshifts:
            sources.append({"configMap": {"name": _SERVICE_AUTHORITY}})
        return {"name": _VOLUME, "projected": {"sources": sources}}

    def mount(self) -> Json:
        return {"name": _VOLUME, "mountPath": _FOLDER, "readOnly": True}

    def trust_in(self, pod: Json) -> None:
        """Make the first container of `pod` accept this certificate, in place. It is not given the key."""
        folder = "/var/run/slipway/authority"
        file = "service-ca.crt" if self.is_openshifts else "trusted.crt"
        # Most programs trust a certificate only through its issuer. Of two items with one path, the kubelet
        # writes the last that the Secret has. The operator cannot choose, since it reads no TLS Secret.
        items = [{"key": key, "path": file} for key in ("tls.crt", _ISSUER)]
        source: Json = {"secret": {"secretName": self.secret, "items": items, "optional": True}}
        if self.is_openshifts:
            source = {"configMap": {"name": _SERVICE_AUTHORITY}}
        pod.setdefault("volumes", []).append({"name": "slipway-authority", **source})
        container = pod["containers"][0]
        mount = {"name": "slipway-authority", "mountPath": folder, "readOnly": True}
        container.setdefault("volumeMounts", []).append(mount)
        if not any(variable["name"] == "SSL_CERT_FILE" for variable in container.setdefault("env", [])):
            container["env"].append({"name": "SSL_CERT_FILE", "value": f"{folder}/{file}"})


def certificate_for(workload: Workload, service_name: str, observed: Observed) -> ServingCertificate | None:
    """For a workload that asks for authentication. None if its Service is to speak plain HTTP."""
    if not observed.backend.has_control_plane:
        return None
    if secret := workload.metadata.annotations.get(TLS_SECRET.key):
        return ServingCertificate(secret, is_openshifts=False)
    if assigns_users(observed.lookup):
        return ServingCertificate(f"{service_name}-serving-cert", is_openshifts=True)
    return None
