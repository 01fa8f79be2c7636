"""Reads a kubeconfig as kubectl does.

kubernetes_asyncio merges the files. This module adds what that library lacks, or does differently.
Importing it costs 40 MiB, which an operator in a pod never pays.
"""

import base64
import logging
import math
import os
import ssl
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from slipway.client.credentials import Credentials
from slipway.client.exec_plugin import Issued, Plugin, run_plugin
from slipway.client.proxies import choose_proxy
from slipway.errors import UserError
from slipway.kube.objects import Json

_PLUGIN_SETTINGS = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS_FOR_PLUGINS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)
# So that a plugin whose clock is behind ours is not run for every request.
_MIN_LIFETIME_SECONDS = 10


class _Entry(NamedTuple):
    fields: Json
    # Of the file that it came from. Relative paths start there.
    folder: Path


class _Loader(KubeConfigLoader):
    async def load_from_exec_plugin(self) -> bool:
        # The library would hide what the plugin says, and tell it nothing. `run_plugin` runs it instead.
        return False


class _NamedContext(ssl.SSLContext):
    """Checks the server's certificate for `tls-server-name`, whichever proxy the connection goes through."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


async def read_kubeconfig(paths: str, context: str | None, anonymous: bool) -> Credentials:
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    try:
        return await _read(paths, context, anonymous)
    except UserError:
        raise
    except Exception as error:
        # The library's messages go on to quote the entry, token and all.
        cause = str(error).partition("{")[0].partition("\n")[0]
        raise UserError(f"cannot use the kubeconfig {paths}: {cause}") from None


async def _read(paths: str, context: str | None, anonymous: bool) -> Credentials:
    merged = _merge(paths)
    # For kubectl the first file to name a context wins; for the library, the last.
    named = (file.get("current-context") for file in merged.config_files.values())
    loader = _Loader(
        merged.config,
        context or next(filter(None, named), None),
        config_base_path=None,
        config_persister=lambda _: merged.save_changes(),
    )
    settings = Configuration()
    await loader.load_and_set(settings)
    chosen = (loader.current_context or {})["context"]
    cluster = _entry(merged, "cluster", chosen.get("cluster"))
    server = str(settings.host)
    tls = _tls(settings)
    without_user = Credentials(
        server=server,
        namespace=chosen.get("namespace") or "default",
        tls=tls,
        proxy=choose_proxy(server, cluster.fields.get("proxy-url", ""), os.environ),
    )
    if anonymous:
        return without_user

    user = _entry(merged, "user", chosen.get("user"))
    authorization = settings.api_key.get("BearerToken", "").strip()
    issued = Issued()
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    elif user.fields.get("exec") and not authorization:
        plugin = msgspec.convert(_without_nulls(user.fields["exec"]), Plugin)
        issued = await run_plugin(plugin, user.folder, _cluster_info(cluster, settings))
        _load_client_certificate(tls, issued)
    return replace(
        without_user,
        authorization=f"Bearer {issued.token}" if issued.token else authorization,
        impersonation=_impersonation(user.fields),
        good_for=_seconds_left(issued),
    )


def _merge(paths: str) -> KubeConfigMerger:
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    present = [file for file in files if file.exists()]
    if not present:
        raise UserError(f"there is no kubeconfig at {paths}; set KUBECONFIG to one")
    filled = [str(file) for file in present if not _is_empty(file)]
    if not filled:
        raise UserError(f"the kubeconfig {paths} is empty; set KUBECONFIG to another")
    return KubeConfigMerger(os.pathsep.join(filled))


def _is_empty(file: Path) -> bool:
    # A pipe, as from the shell's <(...), can be read only once.
    return not file.is_fifo() and yaml.load(file.read_bytes(), yaml.CSafeLoader) is None


def _entry(merged: KubeConfigMerger, kind: str, name: str | None) -> _Entry:
    for path, file in merged.config_files.items():
        for entry in file.get(f"{kind}s") or ():
            if entry["name"] == name:
                return _Entry(_without_nulls(entry.get(kind) or {}), Path(path).absolute().parent)
    return _Entry({}, Path())


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _tls(settings: Configuration) -> ssl.SSLContext:
    tls = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.server_name = settings.tls_server_name
    # As for kubectl, the authority that is named need not be a root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if settings.ssl_ca_cert:
        tls.load_verify_locations(settings.ssl_ca_cert)
    else:
        tls.load_default_certs()
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _cluster_info(cluster: _Entry, settings: Configuration) -> Json:
    """The cluster, for a plugin with `provideClusterInfo`."""
    described = {key: cluster.fields[key] for key in _CLUSTER_FIELDS_FOR_PLUGINS if cluster.fields.get(key)}
    if settings.ssl_ca_cert:
        described["certificate-authority-data"] = base64.b64encode(
            Path(settings.ssl_ca_cert).read_bytes()
        ).decode()
    for extension in cluster.fields.get("extensions", ()):
        if extension.get("name") == _PLUGIN_SETTINGS:
            described["config"] = extension.get("extension")
    return described


def _load_client_certificate(tls: ssl.SSLContext, issued: Issued) -> None:
    if issued.client_certificate_data:
        # The ssl module reads keys only from files. This one is private, and gone in a moment.
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(f"{issued.client_certificate_data}\n{issued.client_key_data}")
            file.flush()
            tls.load_cert_chain(file.name)


def _seconds_left(issued: Issued) -> float:
    if issued.expiration_timestamp is None:
        return math.inf
    return max((issued.expiration_timestamp - datetime.now(UTC)).total_seconds(), _MIN_LIFETIME_SECONDS)


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    if user.get("as-uid"):
        headers.append(("Impersonate-Uid", str(user["as-uid"])))
    for key, values in user.get("as-user-extra", {}).items():
        headers += ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
    if user.get("as"):
        return (("Impersonate-User", user["as"]), *headers)
    if headers:
        raise UserError("the kubeconfig's user has as-groups, as-uid or as-user-extra, but no `as`; add it")
    return ()
