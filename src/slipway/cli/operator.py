"""`slipway operator`."""

import asyncio
import os
from argparse import Namespace

from slipway.api.plan import Address
from slipway.api.problems import UserError
from slipway.cli.files import settings_from
from slipway.cluster.credentials import Login
from slipway.cluster.operator import Options, configure_logging, run_operator


def operate(arguments: Namespace) -> int:
    login = Login(arguments.kubeconfig, arguments.context)
    # On a laptop, nothing should be opened to the network unasked.
    host = "" if login.in_pod else "127.0.0.1"
    options = Options(
        login=login,
        settings=settings_from(arguments),
        namespace=arguments.namespace or os.environ.get("KUBEFLOW_NAMESPACE") or None,
        concurrency=arguments.concurrency,
        health_address=_address(arguments.health_probe_bind_address or f"{host}:8081"),
        metrics_address=_address(arguments.metrics_bind_address or f"{host}:8080"),
        lease_name=arguments.leader_election_id if arguments.leader_elect else None,
        lease_namespace=arguments.leader_election_namespace,
    )
    configure_logging(arguments.log_level)
    asyncio.run(run_operator(options))
    return 0


def _address(text: str) -> Address | None:
    if text == "0":
        return None
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"{text!r} is not an address; write HOST:PORT, :PORT, or 0 for none")
    return Address(host.strip("[]"), int(port))
