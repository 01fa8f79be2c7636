"""`slipway operator`."""

import asyncio
import gc
import logging
import os
from argparse import Namespace
from dataclasses import replace

from slipway.cli.arguments import IGNORED_FLAGS
from slipway.cli.files import settings_from
from slipway.client.credentials import Login
from slipway.client.lease import LeaseTimes
from slipway.errors import UserError
from slipway.operator.process import OperatorOptions, configure_logging, run_operator
from slipway.planning.observed import Address
from slipway.platform.switches import is_allowed
from slipway.registry.components import COMPONENTS, parse_components
from slipway.registry.kinds import CONTROLLED

log = logging.getLogger(__name__)


def operate(arguments: Namespace) -> int:
    login = Login(arguments.kubeconfig, arguments.context)
    components = list(COMPONENTS) if arguments.components is None else parse_components(arguments.components)
    if arguments.application and "application" not in components:
        raise UserError("--application needs the component `application`; add it to --components")
    for prefix in arguments.allow_manifests_from:
        if not is_allowed(f"{prefix.rstrip('/')}/file", [prefix]):
            raise UserError(
                f"--allow-manifests-from {prefix!r}: write a URL, such as https://github.com/my-team/"
            )
    # On a laptop, nothing should be opened to the network unasked.
    host = "" if login.in_pod else "127.0.0.1"
    options = OperatorOptions(
        login=login,
        kinds=_kinds(components, arguments.enable_scheme),
        settings=replace(
            settings_from(arguments),
            components=components,
            application=arguments.application,
            manifest_prefixes=arguments.allow_manifests_from,
        ),
        namespace=arguments.namespace or os.environ.get("KUBEFLOW_NAMESPACE") or None,
        concurrency=arguments.concurrency,
        health_address=_address(arguments.health_probe_bind_address or f"{host}:8081"),
        metrics_address=_address(arguments.metrics_bind_address or f"{host}:8080"),
        lease_name=arguments.leader_election_id if arguments.leader_elect else None,
        lease_namespace=arguments.leader_election_namespace,
        lease_times=LeaseTimes(
            arguments.leader_elect_lease_duration,
            arguments.leader_elect_renew_deadline,
            arguments.leader_elect_retry_period,
        ),
        job_set_definition="trainer" in components and not arguments.disable_job_set_definition,
    )
    configure_logging(arguments.log_level)
    for flag in IGNORED_FLAGS:
        if getattr(arguments, flag) is not None:
            log.warning("this flag has no effect", extra={"flag": flag})
    for scheme in arguments.enable_scheme:
        if scheme.lower() not in map(str.lower, CONTROLLED):
            log.warning("--enable-scheme names a kind that Slipway does not have", extra={"kind": scheme})
    # At Python's own pace, looking for cycles takes 6% of a burst's time, and finds next to none.
    gc.freeze()
    gc.set_threshold(5_000)
    asyncio.run(run_operator(options))
    return 0


def _kinds(components: list[str], schemes: list[str]) -> dict[str, str]:
    """`schemes`, if any, are the only kinds of job to run. One that Slipway lacks is passed over."""
    kinds = {kind: name for name in components for kind in COMPONENTS[name].kinds if kind in CONTROLLED}
    wanted = {each.lower() for each in schemes}
    return {
        kind: name
        for kind, name in kinds.items()
        if name != "trainingoperator" or not wanted or kind.lower() in wanted
    }


def _address(text: str) -> Address | None:
    if text == "0":
        return None
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"{text!r} is not an address; write HOST:PORT, :PORT, or 0 for none")
    return Address(host.strip("[]"), int(port))
