"""Hands a model's credentials to the container that fetches it: always by reference, never by value."""

import json
from dataclasses import dataclass, field

from slipway.api.objects import SECRET, SERVICE_ACCOUNT, Json, Referent
from slipway.api.plan import Observed
from slipway.api.problems import BlockedError, FieldPath, Problem, quoted
from slipway.api.services import KSERVE, Storage
from slipway.serving.service import Service

SECRET_OVERRIDE = f"{KSERVE}storageSecretName"

_S3_OPTIONS = {
    "s3-endpoint": "S3_ENDPOINT",
    "s3-usehttps": "S3_USE_HTTPS",
    "s3-region": "AWS_DEFAULT_REGION",
    "s3-verifyssl": "S3_VERIFY_SSL",
    "s3-useanoncredential": "awsAnonymousCredential",
    "s3-usevirtualbucket": "S3_USER_VIRTUAL_BUCKET",
    "s3-useaccelerate": "S3_USE_ACCELERATE",
    "s3-cabundle": "AWS_CA_BUNDLE",
    "s3-cabundle-configmap": "AWS_CA_BUNDLE_CONFIGMAP",
}
_S3_KEYS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL",
    "AWS_S3_ENDPOINT",
    "AWS_S3_BUCKET",
)
_AZURE_OLD = ("SUBSCRIPTION_ID", "TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
_AZURE_NEW = (
    *_AZURE_OLD,
    "STORAGE_ACCESS_KEY",
    "ACCESS_TOKEN",
    "ACCESS_EXPIRES_ON_SECONDS",
    "ACCOUNT_NAME",
    "SERVICE_URL",
)
_AZURE_KEYS = {f"AZ_{key}": f"AZURE_{key}" for key in _AZURE_OLD} | {
    f"AZURE_{key}": f"AZURE_{key}" for key in _AZURE_NEW
}
_GOOGLE_KEY = "gcloud-application-credentials.json"


@dataclass
class Access:
    """What the fetching container is given."""

    env: dict[str, Json] = field(default_factory=dict)
    # Each volume, by where it is mounted.
    volumes: dict[str, Json] = field(default_factory=dict)

    def set(self, name: str, value: str) -> None:
        # Kubernetes would expand $(NAME) in it, and NAME could be a key.
        self.env[name] = {"name": name, "value": value.replace("$", "$$")}

    def refer(self, name: str, secret: str, key: str) -> None:
        self.env[name] = {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}

    def add_secret(self, secret: Referent) -> None:
        name, keys = secret.metadata.name, secret.data
        if "AWS_SECRET_ACCESS_KEY" in keys:
            self._refer_to(secret, {key: key for key in (*_S3_KEYS, *_S3_OPTIONS.values())})
            self.add_s3_options(secret)
        elif _GOOGLE_KEY in keys:
            self.volumes["/var/secrets"] = {"name": "user-gcp-sa", "secret": {"secretName": name}}
            self.set("GOOGLE_APPLICATION_CREDENTIALS", f"/var/secrets/{_GOOGLE_KEY}")
        elif keys.keys() & {
            "AZ_CLIENT_ID",
            "AZURE_CLIENT_ID",
            "AZURE_ACCESS_TOKEN",
            "AZURE_STORAGE_ACCESS_KEY",
        }:
            self._refer_to(secret, _AZURE_KEYS)
        elif "https-host" in keys:
            self._refer_to(secret, {"https-host": "SLIPWAY_HTTPS_HOST", "headers": "SLIPWAY_HTTPS_HEADERS"})
        elif "HDFS_NAMENODE" in keys:
            self.volumes["/var/secrets/kserve-hdfscreds"] = {
                "name": "hdfs-secrets",
                "secret": {"secretName": name},
            }
        else:
            self._refer_to(secret, {"HF_TOKEN": "HF_TOKEN"})

    def add_s3_options(self, holder: Referent) -> None:
        options = {name: holder.metadata.annotations.get(KSERVE + key) for key, name in _S3_OPTIONS.items()}
        for name, value in options.items():
            if value:
                self.set(name, value)
        if endpoint := options["S3_ENDPOINT"]:
            scheme = "http" if options["S3_USE_HTTPS"] == "0" else "https"
            self.set("AWS_ENDPOINT_URL", endpoint if "://" in endpoint else f"{scheme}://{endpoint}")
        if bundle := options["AWS_CA_BUNDLE_CONFIGMAP"]:
            self.volumes["/etc/ssl/custom-certs"] = {"name": "cabundle-cert", "configMap": {"name": bundle}}
            self.set("CA_BUNDLE_CONFIGMAP_NAME", bundle)
            self.set("CA_BUNDLE_VOLUME_MOUNT_POINT", "/etc/ssl/custom-certs")

    def _refer_to(self, secret: Referent, names: dict[str, str]) -> None:
        for key, name in names.items():
            if key in secret.data:
                self.refer(name, secret.metadata.name, key)


def from_account(service: Service, pod: Json, observed: Observed, warnings: list[Problem]) -> Access:
    access, around = Access(), observed.around
    if name := service.annotations.get(SECRET_OVERRIDE):
        access.add_secret(
            require_secret(service, name, ("metadata", "annotations", SECRET_OVERRIDE), observed)
        )
        return access
    account = around.find(SERVICE_ACCOUNT, service.namespace, pod.get("serviceAccountName") or "default")
    if account is None:
        return access
    access.add_s3_options(account)
    for reference in account.secrets:
        if secret := around.find(SECRET, service.namespace, reference.name):
            access.add_secret(secret)
        else:
            cause = (
                f"{account.metadata.name} lists {quoted(reference.name)}, which is no Secret of credentials"
            )
            warnings.append(
                Problem(
                    ("spec", "predictor", "serviceAccountName"),
                    cause,
                    "create it, if the model needs it",
                    True,
                    "MissingSecret",
                )
            )
    return access


def from_storage(service: Service, storage: Storage, path: FieldPath, observed: Observed) -> Access:
    access, around = Access(), observed.around
    name, kind = service.annotations.get(SECRET_OVERRIDE, "storage-config"), storage.parameters.get("type")
    key, config = (
        storage.key or (f"default_{kind}" if kind else "default"),
        around.find(SECRET, service.namespace, name),
    )
    if config and key in config.data:
        access.refer("STORAGE_CONFIG", name, key)
    elif storage.key and (connection := around.find(SECRET, service.namespace, storage.key)):
        access.add_secret(connection)
    elif not around.complete and config is None:
        access.refer("STORAGE_CONFIG", name, key)
    elif storage.key or not kind:
        cause = f"the Secret {name} has no entry {quoted(key)}" + (
            ", and no Secret has that name" if storage.key else ""
        )
        raise BlockedError((*path, "key"), cause, "create the data connection, or add the entry")
    if storage.parameters:
        access.set("STORAGE_OVERRIDE_CONFIG", json.dumps(storage.parameters, sort_keys=True))
    return access


def require_secret(service: Service, name: str, path: FieldPath, observed: Observed) -> Referent:
    secret = observed.around.find(SECRET, service.namespace, name)
    if secret is None:
        raise BlockedError(path, f"there is no Secret {quoted(name)} in {service.namespace}", "create it")
    return secret
