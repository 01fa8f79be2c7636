"""Gets the token of a kubeconfig's `auth-provider`, and saves it to its file when it has been refreshed."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger


async def provided_authorization(files: Sequence[Path], context: str) -> str:
    """Return the value of the Authorization header."""
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    merged = KubeConfigMerger(os.pathsep.join(map(str, files)))
    loader = KubeConfigLoader(
        merged.config, context, config_base_path=None, config_persister=lambda _: merged.save_changes()
    )
    settings = Configuration()
    await loader.load_and_set(settings)
    return str(settings.api_key.get("BearerToken", "")).strip()
