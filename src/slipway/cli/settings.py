"""Turns the flags that `slipway operator` and `slipway render` share into the planners' settings."""

import os
import re
from dataclasses import dataclass

from slipway.api.annotations import JOB_OPTIONS, PREFIX
from slipway.errors import UserError, suggest
from slipway.planning.settings import OWN_IMAGE, Settings
from slipway.serving.catalog import default_images


@dataclass(frozen=True)
class SettingsFlags:
    """The flags that change what planners build, as the user gave them. `--help` says what each means."""

    clean_pod_policy: str
    job_default: list[str]
    cluster_domain: str | None
    gang_scheduler_name: str
    mpi_kubectl_delivery_image: str
    pytorch_init_container_image: str
    pytorch_init_container_max_tries: int
    storage_image: str | None
    runtime_image: list[str]
    ingress_domain: str
    ingress_class: str
    disable_ingress_creation: bool
    gateway: str
    url_scheme: str
    profile_namespace: str


def settings_from(flags: SettingsFlags) -> Settings:
    return Settings(
        clean_pod_policy=flags.clean_pod_policy,
        job_defaults=dict(map(_job_default, flags.job_default)),
        cluster_domain=flags.cluster_domain or os.environ.get("CUSTOM_CLUSTER_DOMAIN", ""),
        pytorch_init_image=flags.pytorch_init_container_image,
        pytorch_init_tries=flags.pytorch_init_container_max_tries,
        gang_scheduler=flags.gang_scheduler_name,
        kubectl_image=flags.mpi_kubectl_delivery_image,
        storage_image=flags.storage_image or OWN_IMAGE,
        runtime_images=dict(map(_runtime_image, flags.runtime_image)),
        ingress_domain=flags.ingress_domain,
        ingress_class=flags.ingress_class,
        creates_ingress=not flags.disable_ingress_creation,
        gateway=flags.gateway,
        url_scheme=flags.url_scheme,
        profile_namespace=flags.profile_namespace,
    )


def _job_default(text: str) -> tuple[str, str]:
    key, _, value = text.removeprefix(PREFIX).partition("=")
    known = {option.key.removeprefix(PREFIX): option for option in JOB_OPTIONS}
    if key not in known:
        raise UserError(f"--job-default {text!r}: {suggest(key, known)}")
    if not re.fullmatch(known[key].pattern, value):
        raise UserError(f"--job-default {text!r}: {known[key].remedy}")
    return known[key].key, value


def _runtime_image(option: str) -> tuple[str, str]:
    key, _, image = option.partition("=")
    if key not in default_images() or not image:
        raise UserError(f"--runtime-image {option!r}: write KEY=IMAGE; {suggest(key, default_images())}")
    return key, image
