"""Settings that several kinds of source read from the environment."""

import json
import ssl
from collections.abc import Mapping
from pathlib import Path

from slipway.storage.errors import FetchError
from slipway.storage.schemes import ORIGINS

Env = Mapping[str, str]


def flag(env: Env, name: str, *, default: bool = False) -> bool:
    return env[name].lower() in {"1", "true", "yes"} if name in env else default


def first(env: Env, *names: str) -> str | None:
    """The value of the first of these variables that is set."""
    return next((env[name] for name in names if name in env), None)


def json_object(env: Env, name: str) -> dict[str, str]:
    """The variable's entries as text, without the empty ones."""
    try:
        entries = json.loads(env.get(name, "{}"))
    except ValueError:
        entries = None
    if not isinstance(entries, dict):
        raise FetchError(f"{name} is not a JSON object; correct the Secret or setting that it comes from")
    texts = {key: str(value).strip() for key, value in entries.items() if value is not None}
    return {key: text for key, text in texts.items() if text}


def secret_behind(env: Env, *names: str) -> str:
    """The name of the Secret that the first of these variables comes from. Empty if that is not known."""
    return first(json_object(env, ORIGINS), *names) or ""


def in_its_secret(env: Env, *names: str) -> str:
    """The words that tell a user where to mend one of these variables, to follow its name in a message."""
    secret = secret_behind(env, *names)
    return f" in the Secret {secret}" if secret else ""


def private_authorities(env: Env) -> str | None:
    """Certificates to trust besides the system's, as PEM."""
    path = _bundle_path(env)
    if not path:
        return None
    if not Path(path).is_file():
        raise FetchError(f"the CA bundle {path} does not exist; check the path, or its ConfigMap's key")
    # Comments between the certificates may be in any encoding.
    bundle = Path(path).read_text(encoding="ascii", errors="ignore")
    if ssl.PEM_HEADER not in bundle:
        raise FetchError(f"the CA bundle {path} holds no certificate; it must be in PEM format")
    return bundle


def _bundle_path(env: Env) -> str | None:
    named = env.get("AWS_CA_BUNDLE")
    if "CA_BUNDLE_CONFIGMAP_NAME" not in env or (named and Path(named).is_file()):
        return named
    # A path that comes from a Secret is not known when the ConfigMap is mounted, so only its key counts.
    key = Path(named).name if named else "cabundle.crt"
    return str(Path(env.get("CA_BUNDLE_VOLUME_MOUNT_POINT", "/etc/ssl/custom-certs"), key))
