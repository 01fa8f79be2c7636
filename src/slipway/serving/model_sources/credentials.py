"""Hands a model's credentials to the container that fetches it: always by reference, never by value."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from slipway.api.kserve import KSERVE, ODH, Storage
from slipway.errors import BlockedError, FieldPath, Problem, quoted
from slipway.kube.ca_bundles import CONFIG_MAP_KEY
from slipway.kube.objects import CONFIG_MAP, SECRET, SERVICE_ACCOUNT, Json, RelatedObject
from slipway.planning.observed import Observed
from slipway.serving.inference_service import InferenceService

SECRET_OVERRIDE = f"{KSERVE}storageSecretName"
HEADERS = "SLIPWAY_HTTPS_HEADERS"
# The most that are read for one service account, or for one container's `envFrom`.
MAX_SECRETS = 100

_MAX_OPTION_LENGTH = 1024
_ACCOUNT_PATH = ("spec", "predictor", "serviceAccountName")
_CA_FOLDER = "/etc/ssl/custom-certs"
# On a service account, these make a cloud give its pods an identity.
_ROLE_ANNOTATIONS = (
    "eks.amazonaws.com/role-arn",
    "iam.gke.io/gcp-service-account",
    "azure.workload.identity/client-id",
)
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
AZURE_VARIABLES = tuple(f"AZURE_{key}" for key in _AZURE_NEW)
_AZURE_KEYS = {f"AZ_{key}": f"AZURE_{key}" for key in _AZURE_OLD} | {name: name for name in AZURE_VARIABLES}
_AZURE_IDENTITIES = ("AZ_CLIENT_ID", "AZURE_CLIENT_ID", "AZURE_ACCESS_TOKEN", "AZURE_STORAGE_ACCESS_KEY")
_GOOGLE_KEY = "gcloud-application-credentials.json"
_GOOGLE_FOLDER = "/var/secrets"
_CREDENTIALS = (
    "AWS_SECRET_ACCESS_KEY",
    "STORAGE_CONFIG",
    "AZURE_ACCESS_TOKEN",
    "AZURE_CLIENT_ID",
    "AZURE_STORAGE_ACCESS_KEY",
)


def literal(text: str) -> str:
    """Escape `text` for a container's arguments or variables.

    Kubernetes would expand $(NAME) in it, and the variable NAME could hold a secret.
    """
    return text.replace("$", "$$")


@dataclass
class FetcherAccess:
    """The variables and volumes that give the fetching container its credentials."""

    env: dict[str, Json] = field(default_factory=dict)
    # By where it is mounted, each new volume's name and source.
    volumes: dict[str, tuple[str, Json]] = field(default_factory=dict)
    # Mounts of volumes that the pod has already.
    mounts: list[Json] = field(default_factory=list)
    # Empty unless the service itself names it.
    bucket: str = ""
    # Whether the pod's service account has an identity in a cloud.
    has_role: bool = False
    ca_config_map: str = ""
    # Whether that name is a Secret's value, which may be used only once it proves to be a ConfigMap's name.
    ca_from_secret: bool = False

    def set(self, name: str, value: str) -> None:
        self.env[name] = {"name": name, "value": literal(value)}

    def refer(self, name: str, secret: str, key: str) -> None:
        """Set the variable `name` from a key of a Secret."""
        self.env[name] = {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}

    def refer_to(self, secret: RelatedObject, variables: Mapping[str, str]) -> None:
        """`variables` gives each key's variable. Keys that the Secret lacks are left out."""
        for key, name in variables.items():
            if key in secret.data:
                self.refer(name, secret.metadata.name, key)

    def origins(self) -> dict[str, str]:
        """By variable, the Secret that holds a store's credentials, so that an error can say what to mend."""
        origins = {}
        for name in _CREDENTIALS:
            if reference := self.env.get(name, {}).get("valueFrom", {}).get("secretKeyRef"):
                origins[name] = reference["name"]
        if _GOOGLE_FOLDER in self.volumes and (secret := self.volumes[_GOOGLE_FOLDER][1].get("secret")):
            origins["GOOGLE_APPLICATION_CREDENTIALS"] = secret["secretName"]
        return origins

    def add_secret(self, secret: RelatedObject) -> None:
        """Pass on the Secret's credentials. As in KServe, its keys tell which kind of store they are for."""
        name = secret.metadata.name
        keys = secret.data
        if "AWS_SECRET_ACCESS_KEY" in keys:
            self.refer_to(secret, {key: key for key in (*_S3_KEYS, *_S3_OPTIONS.values())})
            self.trust_named_in(secret, CONFIG_MAP_KEY)
            self.add_s3_options(secret)
        elif _GOOGLE_KEY in keys:
            self.volumes[_GOOGLE_FOLDER] = ("user-gcp-sa", {"secret": {"secretName": name}})
            self.set("GOOGLE_APPLICATION_CREDENTIALS", f"{_GOOGLE_FOLDER}/{_GOOGLE_KEY}")
        elif any(key in keys for key in _AZURE_IDENTITIES):
            self.refer_to(secret, _AZURE_KEYS)
        elif "https-host" in keys:
            self.refer_to(secret, {"https-host": "SLIPWAY_HTTPS_HOST", "headers": HEADERS})
        elif "HDFS_NAMENODE" in keys:
            self.volumes["/var/secrets/kserve-hdfscreds"] = ("hdfs-secrets", {"secret": {"secretName": name}})
        else:
            self.refer_to(secret, {"HF_TOKEN": "HF_TOKEN"})

    def add_s3_options(self, holder: RelatedObject) -> None:
        """Pass on the S3 annotations of a Secret or a service account."""
        options = {
            name: holder.metadata.annotations.get(KSERVE + key, "") for key, name in _S3_OPTIONS.items()
        }
        if any(len(value) > _MAX_OPTION_LENGTH for value in options.values()):
            cause = f"an S3 annotation of {holder.metadata.name} has over {_MAX_OPTION_LENGTH} characters"
            raise BlockedError(_ACCOUNT_PATH, cause, "correct it")
        for name, value in options.items():
            if value:
                self.set(name, value)
        if endpoint := options["S3_ENDPOINT"]:
            scheme = "http" if options["S3_USE_HTTPS"] == "0" else "https"
            self.set("AWS_ENDPOINT_URL", endpoint if "://" in endpoint else f"{scheme}://{endpoint}")
        self.trust(options[CONFIG_MAP_KEY])

    def trust(self, config_map: str) -> None:
        """Use the CA certificates in this ConfigMap, if one is named."""
        if config_map:
            self.ca_config_map = config_map
            self.ca_from_secret = False

    def trust_named_in(self, secret: RelatedObject, key: str) -> None:
        """Use the CA certificates in the ConfigMap that the Secret names under `key`, if it names one."""
        if key in secret.ca_config_maps:
            self.ca_config_map = secret.ca_config_maps[key]
            self.ca_from_secret = True


def from_account(
    service: InferenceService, pod: Json, observed: Observed, warnings: list[Problem]
) -> FetcherAccess:
    """The credentials for a `storageUri`: the Secret that an annotation names, or the service account's."""
    access = FetcherAccess()
    account_name = pod.get("serviceAccountName") or "default"
    if name := service.annotations.get(SECRET_OVERRIDE):
        path = ("metadata", "annotations", SECRET_OVERRIDE)
        access.add_secret(require_secret(service, name, path, observed))
    elif account := observed.lookup.find(SERVICE_ACCOUNT, service.namespace, account_name):
        access.has_role = any(key in account.metadata.annotations for key in _ROLE_ANNOTATIONS)
        access.add_s3_options(account)
        for secret in _secrets_of(account, observed, warnings):
            access.add_secret(secret)
    _mount_certificates(access, service, _ACCOUNT_PATH, observed, warnings)
    return access


def _secrets_of(account: RelatedObject, observed: Observed, warnings: list[Problem]) -> list[RelatedObject]:
    name = account.metadata.name
    if len(account.secrets) > MAX_SECRETS:
        cause = f"{name} lists {len(account.secrets)} Secrets, and only the first {MAX_SECRETS} are read"
        remedy = f"name the model's in the annotation {SECRET_OVERRIDE}"
        warnings.append(Problem(_ACCOUNT_PATH, cause, remedy, warning=True))
    secrets = []
    for reference in account.secrets[:MAX_SECRETS]:
        if secret := observed.lookup.find(SECRET, account.metadata.namespace, reference.name):
            secrets.append(secret)
        else:
            cause = f"{name} lists {quoted(reference.name)}, which is no Secret of credentials"
            remedy = "create it, if the model needs it"
            warnings.append(Problem(_ACCOUNT_PATH, cause, remedy, warning=True, reason="MissingSecret"))
    return secrets


def from_storage(
    service: InferenceService, storage: Storage, path: FieldPath, observed: Observed, warnings: list[Problem]
) -> FetcherAccess:
    """The credentials for `storage:`: an entry of the storage-config Secret, or a data connection."""
    access = FetcherAccess(bucket=storage.parameters.get("bucket", ""))
    lookup = observed.lookup
    name = service.annotations.get(SECRET_OVERRIDE, "storage-config")
    kind = storage.parameters.get("type")
    key = storage.key or (f"default_{kind}" if kind else "default")
    config = lookup.find(SECRET, service.namespace, name)
    has_entry = config is not None and key in config.data
    # Open Data Hub's controller copies data connections into this Secret. Without that controller the
    # copies go stale, so the connection itself is preferred.
    is_copy = config is not None and config.metadata.labels.get(f"{ODH}managed") == "true"
    connection = None
    if storage.key and (is_copy or not has_entry):
        connection = lookup.find(SECRET, service.namespace, storage.key)
    if config:
        access.trust_named_in(config, key)

    if connection and (not has_entry or "AWS_SECRET_ACCESS_KEY" in connection.data):
        access.add_secret(connection)
    elif has_entry or (config is None and not lookup.sees_all_objects):
        access.refer("STORAGE_CONFIG", name, key)
    elif storage.key or not kind:
        cause = f"the Secret {name} has no entry {quoted(key)}"
        if storage.key:
            cause += ", and no Secret has that name"
        raise BlockedError((*path, "key"), cause, "create the data connection, or add the entry")
    if storage.parameters:
        access.set("STORAGE_OVERRIDE_CONFIG", json.dumps(storage.parameters, sort_keys=True))
    access.trust(storage.parameters.get("cabundle_configmap", ""))
    _mount_certificates(access, service, path, observed, warnings)
    return access


def _mount_certificates(
    access: FetcherAccess,
    service: InferenceService,
    path: FieldPath,
    observed: Observed,
    warnings: list[Problem],
) -> None:
    name = access.ca_config_map
    lookup = observed.lookup
    if not name:
        return
    if (
        access.ca_from_secret
        and lookup.sees_all_objects
        and not lookup.find(CONFIG_MAP, service.namespace, name)
    ):
        cause = "its Secret names a ConfigMap of CA certificates that does not exist"
        warnings.append(Problem(path, cause, "create it, or correct the Secret", warning=True))
        return
    bundle = PurePosixPath(access.env.get("AWS_CA_BUNDLE", {}).get("value", ""))
    in_a_folder = bundle.is_absolute() and len(bundle.parts) > 2
    folder = str(bundle.parent) if in_a_folder else _CA_FOLDER
    access.volumes[folder] = ("cabundle-cert", {"configMap": {"name": name}})
    access.set("CA_BUNDLE_CONFIGMAP_NAME", name)
    access.set("CA_BUNDLE_VOLUME_MOUNT_POINT", folder)


def require_secret(
    service: InferenceService, name: str, path: FieldPath, observed: Observed
) -> RelatedObject:
    secret = observed.lookup.find(SECRET, service.namespace, name)
    if secret is None:
        raise BlockedError(path, f"there is no Secret {quoted(name)} in {service.namespace}", "create it")
    return secret
