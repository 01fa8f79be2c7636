"""Runs a kubeconfig's credential plugin, as kubectl does."""

import asyncio
import os
import sys
from datetime import datetime
from pathlib import Path

import msgspec

from slipway.errors import UserError
from slipway.kube.objects import Json, Record


class _Variable(Record, frozen=True):
    name: str
    value: str


class Plugin(Record, frozen=True):
    """The `exec` entry of a kubeconfig's user."""

    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class Issued(Record, frozen=True):
    """What a plugin gives: a token, a certificate with its key, or both."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Reply(Record, frozen=True):
    api_version: str
    status: Issued


async def run_plugin(plugin: Plugin, folder: Path, cluster: Json) -> Issued:
    """`folder` holds the kubeconfig, and `cluster` is what the plugin may ask to be told."""
    interactive = _is_interactive(plugin)
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = cluster
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    # A bare name is looked for on the PATH.
    program = folder / plugin.command if os.sep in plugin.command else plugin.command
    try:
        # Its standard error stays ours: that is where it shows the code for a login in a browser.
        process = await asyncio.create_subprocess_exec(
            program,
            *plugin.args or (),
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = " ".join(plugin.install_hint.split()) or "install it, or correct the kubeconfig"
        raise UserError(f"cannot run the credential plugin {program}: {error.strerror}; {hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise UserError(f"the credential plugin {plugin.command} exited with {process.returncode}")
    return _read_reply(plugin, output)


def _is_interactive(plugin: Plugin) -> bool:
    has_terminal = sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not has_terminal:
        raise UserError(f"the credential plugin {plugin.command} needs standard input to be a terminal")
    return has_terminal and plugin.interactive_mode != "Never"


def _read_reply(plugin: Plugin, output: bytes) -> Issued:
    subject = f"the credential plugin {plugin.command}"
    try:
        reply = msgspec.json.decode(output, type=_Reply)
    except msgspec.DecodeError as error:
        raise UserError(f"{subject} printed no ExecCredential: {error}") from None
    if reply.api_version != plugin.api_version:
        raise UserError(f"{subject} speaks {reply.api_version}, but the kubeconfig says {plugin.api_version}")
    issued = reply.status
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise UserError(f"{subject} gave neither a token nor a certificate with its key")
    return issued
