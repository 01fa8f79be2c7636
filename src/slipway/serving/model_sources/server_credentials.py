"""Gives the fetcher the credentials that a user set on the model's own container, where it has no others."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from slipway.kube.objects import SECRET, Json
from slipway.planning.observed import Observed
from slipway.serving.model_sources.credentials import AZURE_VARIABLES, MAX_SECRETS, FetcherAccess
from slipway.serving.model_sources.model_pod import ModelPod

_GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"


class _Store(NamedTuple):
    """The variables that hold the credentials for one kind of source."""

    uri_pattern: str
    # Any one of these says who is asking.
    identities: tuple[str, ...]
    # These go with an identity, and alone may well be meant for something else that the server does.
    settings: tuple[str, ...] = ()


_STORES = (
    _Store("hf://", ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")),
    _Store("hf://", ("HF_ENDPOINT",)),
    _Store(
        "s3://",
        ("AWS_SECRET_ACCESS_KEY", "awsAnonymousCredential", "STORAGE_CONFIG"),
        (
            "AWS_ACCESS_KEY_ID",
            "AWS_SESSION_TOKEN",
            "AWS_ENDPOINT_URL",
            "AWS_ENDPOINT_URL_S3",
            "AWS_S3_ENDPOINT",
            "S3_ENDPOINT",
            "S3_USE_HTTPS",
            "AWS_REGION",
            "AWS_DEFAULT_REGION",
        ),
    ),
    _Store("gs://", (_GOOGLE_FILE,)),
    _Store(
        r"https://[^/]*\.blob\.",
        ("AZURE_STORAGE_ACCESS_KEY", "AZURE_ACCESS_TOKEN", "AZURE_CLIENT_SECRET"),
        AZURE_VARIABLES,
    ),
)


def inherit_from_server(
    access: FetcherAccess, uris: Sequence[str], pod: ModelPod, namespace: str, observed: Observed
) -> None:
    """Add to `access` the server's credentials for those of `uris` for which it has none."""
    if access.has_role:
        # The service account's cloud identity covers the object stores, but not the Hub.
        uris = [uri for uri in uris if uri.startswith("hf://")]
    stores = [store for store in _STORES if any(re.match(store.uri_pattern, uri) for uri in uris)]
    for store in stores:
        if any(name in access.env for name in store.identities):
            continue
        variables = _variables(pod.server, (*store.identities, *store.settings), namespace, observed)
        if not any(name in variables for name in store.identities):
            continue
        if _GOOGLE_FILE in variables:
            access.mounts = _mounts_for(variables[_GOOGLE_FILE].get("value", ""), pod)
            if not access.mounts:
                # The file is in the server's image, where the fetcher cannot see it.
                continue
        for name, variable in variables.items():
            access.env.setdefault(name, variable)


def _variables(server: Json, names: Sequence[str], namespace: str, observed: Observed) -> dict[str, Json]:
    """Those of `names` that the server has. As in Kubernetes, `env` outranks `envFrom`."""
    found = FetcherAccess()
    for source in server.get("envFrom", [])[:MAX_SECRETS]:
        secret_name = source.get("secretRef", {}).get("name")
        if not secret_name or source.get("prefix"):
            continue
        if secret := observed.lookup.find(SECRET, namespace, secret_name):
            found.refer_to(secret, {name: name for name in names})
    for variable in server.get("env", ()):
        # $(NAME) would mean another thing in the fetcher, which has other variables.
        if variable["name"] in names and "$(" not in variable.get("value", ""):
            found.env[variable["name"]] = dict(variable)
    return found.env


def _mounts_for(file: str, pod: ModelPod) -> list[Json]:
    """The server's mount that holds `file`, and its projected volumes: it may point to a token there."""
    mounts = pod.server.get("volumeMounts", ())
    path = f"{file}/"
    holders = {entry["name"] for entry in mounts if path.startswith(entry["mountPath"].rstrip("/") + "/")}
    if not holders:
        return []
    wanted = holders | {entry["name"] for entry in pod.spec.get("volumes", ()) if "projected" in entry}
    return [entry | {"readOnly": True} for entry in mounts if entry["name"] in wanted]
