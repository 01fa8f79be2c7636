"""Reads a kubeconfig as kubectl does."""

import base64
import math
import os
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import yaml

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

    def contents(self, key: str) -> bytes:
        """What the entry gives as `KEY-data`, or else in the file that `KEY` names."""
        if data := self.fields.get(f"{key}-data"):
            return base64.b64decode(data)
        return (self.folder / self.fields[key]).read_bytes() if self.fields.get(key) else b""


class _NamedContext(ssl.SSLContext):
    """Checks the server's certificate for `tls-server-name`, whichever proxy the connection goes through."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


async def read_kubeconfig(paths: str, context: str | None, anonymous: bool) -> Credentials:
    try:
        return await _read(paths, context, anonymous)
    except UserError:
        raise
    except Exception as error:
        # A library's message may go on to quote the entry, token and all.
        cause = str(error).partition("{")[0].partition("\n")[0]
        raise UserError(f"cannot use the kubeconfig {paths}: {cause}") from None


async def _read(paths: str, context_name: str | None, anonymous: bool) -> Credentials:
    files = _load(paths)
    current = (file.get("current-context") for file in files.values())
    context_name = context_name or next(filter(None, current), None)
    if not context_name:
        raise ValueError("it has no current-context; choose one with --context")
    context = _entry(files, "context", context_name).fields
    if not context:
        raise ValueError(f"it has no context named {context_name!r}")
    cluster = _entry(files, "cluster", context.get("cluster"))
    server = cluster.fields.get("server", "").rstrip("/")
    if not server:
        raise ValueError(f"it has no server for the cluster {context.get('cluster')!r}")
    tls = _tls(cluster)
    without_user = Credentials(
        server=server,
        namespace=context.get("namespace") or "default",
        tls=tls,
        proxy=choose_proxy(server, cluster.fields.get("proxy-url", ""), os.environ),
    )
    if anonymous:
        return without_user

    user = _entry(files, "user", context.get("user"))
    authorization = _authorization(user)
    if user.fields.get("auth-provider"):
        # Imported late, since its library takes a quarter of a second and 40 MiB.
        from slipway.client.auth_providers import provided_authorization

        authorization = await provided_authorization(list(files), context_name)
    issued = Issued()
    if certificate := user.contents("client-certificate"):
        _load_client_certificate(tls, certificate, user.contents("client-key"))
    elif user.fields.get("exec") and not authorization:
        plugin = msgspec.convert(_without_nulls(user.fields["exec"]), Plugin)
        issued = await run_plugin(plugin, user.folder, _cluster_info(cluster))
        if issued.client_certificate_data:
            _load_client_certificate(
                tls, issued.client_certificate_data.encode(), issued.client_key_data.encode()
            )
    return replace(
        without_user,
        authorization=f"Bearer {issued.token}" if issued.token else authorization,
        impersonation=_impersonation(user.fields),
        good_for=_seconds_left(issued),
    )


def _load(paths: str) -> dict[Path, Json]:
    """Read each file once, since it may be a pipe. Those that are missing or empty are left out."""
    named = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    files = {file: yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in named if file.exists()}
    if not files:
        raise UserError(f"there is no kubeconfig at {paths}; set KUBECONFIG to one")
    filled = {file: content for file, content in files.items() if content is not None}
    if not filled:
        raise UserError(f"the kubeconfig {paths} is empty; set KUBECONFIG to another")
    if not all(isinstance(content, dict) for content in filled.values()):
        raise ValueError("it is not a YAML mapping")
    return filled


def _entry(files: Mapping[Path, Json], kind: str, name: str | None) -> _Entry:
    """The first file that has an entry of that name wins."""
    for path, file in files.items():
        for entry in file.get(f"{kind}s") or ():
            if entry.get("name") == name:
                return _Entry(_without_nulls(entry.get(kind) or {}), path.absolute().parent)
    return _Entry({}, Path())


def _authorization(user: _Entry) -> str:
    fields = user.fields
    token = str(fields.get("token", ""))
    if not token and fields.get("tokenFile"):
        token = (user.folder / fields["tokenFile"]).read_text()
    if token:
        return f"Bearer {token.strip()}"
    if "username" in fields and "password" in fields:
        login = f"{fields['username']}:{fields['password']}"
        return f"Basic {base64.b64encode(login.encode()).decode()}"
    return ""


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _tls(cluster: _Entry) -> ssl.SSLContext:
    tls = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.server_name = cluster.fields.get("tls-server-name")
    # As for kubectl, the authority that is named need not be a root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if authority := cluster.contents("certificate-authority"):
        # A bundle's comments may be in any language, and the ssl module takes only ASCII.
        tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        tls.load_default_certs()
    if cluster.fields.get("insecure-skip-tls-verify") is True:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _cluster_info(cluster: _Entry) -> Json:
    """The cluster, for a plugin with `provideClusterInfo`."""
    described = {key: cluster.fields[key] for key in _CLUSTER_FIELDS_FOR_PLUGINS if cluster.fields.get(key)}
    if authority := cluster.contents("certificate-authority"):
        described["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.fields.get("extensions", ()):
        if extension.get("name") == _PLUGIN_SETTINGS:
            described["config"] = extension.get("extension")
    return described


def _load_client_certificate(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    # The ssl module reads keys only from files. This one is private, and gone in a moment.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate + b"\n" + key)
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
