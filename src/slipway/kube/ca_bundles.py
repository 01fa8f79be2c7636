"""Finds the names of the ConfigMaps that a Secret points to for its CA certificates.

A volume cannot take its ConfigMap's name from a Secret, so this one thing has to be read out of one.
"""

import base64
import re
from collections.abc import Mapping

import msgspec

CONFIG_MAP_KEY = "AWS_CA_BUNDLE_CONFIGMAP"

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
# No entry of storage-config is nearly this long, and most Secrets that are hold something else.
_MAX_ENCODED_LENGTH = 16_384


class _StorageEntry(msgspec.Struct):
    cabundle_configmap: str = ""


def config_maps_named_in(data: Mapping[str, object]) -> dict[str, str]:
    """For each key of a Secret's `data` that names a ConfigMap, that name."""
    names = {key: _name_in(key, value) for key, value in data.items()}
    return {key: name for key, name in names.items() if _NAME.fullmatch(name)}


def _name_in(key: str, encoded: object) -> str:
    if not isinstance(encoded, str) or len(encoded) > _MAX_ENCODED_LENGTH:
        return ""
    try:
        text = base64.b64decode(encoded).decode()
        if key == CONFIG_MAP_KEY:
            return text.strip()
        if "cabundle_configmap" not in text:
            return ""
        return msgspec.json.decode(text, type=_StorageEntry).cabundle_configmap
    except (ValueError, msgspec.DecodeError, RecursionError):
        return ""
