"""`slipway operator`: turns its flags into options, and runs the controller."""

import gc
import logging
import os
from dataclasses import dataclass, replace

import uvloop

from slipway.cli.arguments import IGNORED_FLAGS
from slipway.cli.options import CommandOptions
from slipway.cli.settings import SettingsFlags, settings_from
from slipway.client.credentials import Login
from slipway.client.lease import LeaseTimes
from slipway.errors import UserError
from slipway.operator.process import OperatorOptions, configure_logging, run_operator
from slipway.planning.observed import Address
from slipway.platform.switches import is_allowed
from slipway.registry.components import COMPONENTS, parse_components
from slipway.registry.kinds import CONTROLLED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OperatorFlags(CommandOptions, SettingsFlags):
    """The arguments of `slipway operator`, as the user gave them. `--help` says what each means."""

    metrics_bind_address: str | None
    health_probe_bind_address: str | None
    leader_elect: bool
    leader_election_id: str
    leader_election_namespace: str | None
    leader_elect_lease_duration: float
    leader_elect_renew_deadline: float
    leader_elect_retry_period: float
    disable_job_set_definition: bool
    concurrency: int
    components: str | None
    enable_scheme: list[str]
    application: str
    allow_manifests_from: list[str]
    log_level: str
    # Those of IGNORED_FLAGS that were given.
    ignored_flags: list[str]


def operate(options: OperatorFlags) -> int:
    login = Login(options.kubeconfig, options.context)
    components = list(COMPONENTS) if options.components is None else parse_components(options.components)
    if options.application and "application" not in components:
        raise UserError("--application needs the component `application`; add it to --components")
    for prefix in options.allow_manifests_from:
        if not is_allowed(f"{prefix.rstrip('/')}/file", [prefix]):
            raise UserError(
                f"--allow-manifests-from {prefix!r}: write a URL, such as https://github.com/my-team/"
            )
    # On a laptop, nothing should be opened to the network unasked.
    host = "" if login.in_pod else "127.0.0.1"
    operator_options = OperatorOptions(
        login=login,
        kinds=_kinds(components, options.enable_scheme),
        settings=replace(
            settings_from(options),
            components=components,
            application=options.application,
            manifest_prefixes=options.allow_manifests_from,
        ),
        namespace=options.namespace or os.environ.get("KUBEFLOW_NAMESPACE") or None,
        concurrency=options.concurrency,
        health_address=_address(options.health_probe_bind_address or f"{host}:8081"),
        metrics_address=_address(options.metrics_bind_address or f"{host}:8080"),
        lease_name=options.leader_election_id if options.leader_elect else None,
        lease_namespace=options.leader_election_namespace,
        lease_times=LeaseTimes(
            options.leader_elect_lease_duration,
            options.leader_elect_renew_deadline,
            options.leader_elect_retry_period,
        ),
        job_set_definition="trainer" in components and not options.disable_job_set_definition,
    )
    configure_logging(options.log_level)
    for flag in IGNORED_FLAGS:
        if flag in options.ignored_flags:
            log.warning("this flag has no effect", extra={"flag": flag})
    for scheme in options.enable_scheme:
        if scheme.lower() not in map(str.lower, CONTROLLED):
            log.warning("--enable-scheme names a kind that Slipway does not have", extra={"kind": scheme})
    # At its default threshold, the garbage collector takes 6% of the time in a burst, and frees very little.
    gc.freeze()
    gc.set_threshold(5_000)
    uvloop.run(run_operator(operator_options))
    return 0


def _kinds(components: list[str], schemes: list[str]) -> dict[str, str]:
    """Return the component of each kind to run. If there are `schemes`, no other kubeflow.org job is run."""
    kinds = {kind: name for name in components for kind in COMPONENTS[name].kinds if kind in CONTROLLED}
    wanted = {scheme.lower() for scheme in schemes}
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
