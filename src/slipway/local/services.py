"""Fits services to this machine before they start: to its model servers, and to its free ports."""

import copy
import os
import socket
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

import msgspec

from slipway.api.kserve import INFERENCE_SERVICE
from slipway.api.llm import LLM_SERVICE
from slipway.errors import BlockedError, RejectedError, UserError
from slipway.kube.objects import Workload
from slipway.local.host import Host
from slipway.local.llm_services import with_installed_server
from slipway.local.model_servers import needs_of
from slipway.local.ports import LOOPBACK
from slipway.planning.observed import Observed
from slipway.registry.bundle import Bundle
from slipway.registry.kinds import SERVING_KINDS
from slipway.serving.inference_service import InferenceService, ServedModel, swap_runtime
from slipway.serving.pod.built_in import is_built_in
from slipway.serving.runtimes import DEFAULT_PROTOCOL, ServingRuntime, capable_runtimes, choose_runtime
from slipway.serving.workloads import local_port_of

# The reason of the problem that no server on this machine can load a model.
NOT_INSTALLED = "RuntimeNotInstalled"


def with_installed_runtimes(bundle: Bundle, host: Host, note: Callable[[str], None]) -> Bundle:
    """Give each service a runtime whose server is installed, or raise a RejectedError that says how to."""
    observed = Observed(datetime.now(UTC), host.lookup, settings=host.lookup.settings)
    if observed.backend.runs_images:
        return bundle
    workloads = []
    for document, workload in bundle.workloads:
        try:
            if workload.kind == INFERENCE_SERVICE.kind:
                workload = _with_installed_runtime(InferenceService.read(workload), observed, note)
            elif workload.kind == LLM_SERVICE.kind:
                workload = with_installed_server(workload, observed, note, NOT_INSTALLED)
        except BlockedError as error:
            raise RejectedError([document.locate(error.problem)]) from None
        workloads.append((document, workload))
    return replace(bundle, workloads=workloads)


def check_local_ports(bundle: Bundle) -> None:
    """Refuse a port that is taken. The server that has it would pass the probes, and get the requests."""
    with ExitStack() as listeners:
        for _, workload in bundle.workloads:
            if workload.kind in SERVING_KINDS and (port := local_port_of(workload)):
                listeners.enter_context(listen_on_loopback(port))


def check_edit(running: Workload, edited: Workload, gateway_ports: Collection[int]) -> None:
    """Refuse an edit under which a running service could not keep its address."""
    name = running.metadata.name
    if (running.spec, running.metadata.annotations) == (edited.spec, edited.metadata.annotations):
        return
    if urlsplit(running.status.get("url", "")).port not in gateway_ports:
        raise UserError(f"{name} has changed, and has no gateway at its address to keep that while it does")
    if local_port_of(running) != local_port_of(edited):
        raise UserError(f"{name} cannot move to another port while it runs")
    if ("transformer" in running.spec) != ("transformer" in edited.spec):
        raise UserError(f"{name} cannot gain or lose a transformer while it runs")


def listen_on_loopback(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise UserError(f"cannot listen on port {port}: {reason}; choose another") from None


def _with_installed_runtime(
    service: InferenceService, observed: Observed, note: Callable[[str], None]
) -> Workload:
    served = service.served
    if served is None or "command" in served.container:
        return service.workload
    try:
        chosen = choose_runtime(served, service.namespace, observed)
    except BlockedError:
        # Preflight reports it, together with the files' other problems.
        return service.workload
    model_format = served.model.model_format.name
    # Only of our own runtimes is it known what they need.
    if not is_built_in(chosen) or not chosen.runs_locally or needs_of(chosen, model_format).are_met():
        return service.workload
    others = [
        runtime
        for runtime in capable_runtimes(served.model, service.namespace, observed)
        if runtime.name != chosen.name and is_built_in(runtime) and runtime.runs_locally
    ]
    installed = next((runtime for runtime in others if needs_of(runtime, model_format).are_met()), None)
    if installed is None or served.model.runtime:
        raise _not_installed(served, chosen, others, installed)
    note(f"{service.name} gets the runtime {installed.name}, since {chosen.name} is not installed here")
    if not served.model.protocol_version and not installed.speaks(DEFAULT_PROTOCOL):
        note(
            f"it answers under /v2 only; write `protocolVersion: v2` for {service.name} to do so on a cluster"
        )
    manifest = {"spec": copy.deepcopy(service.workload.spec)}
    swap_runtime(manifest, installed.name)
    return msgspec.structs.replace(service.workload, spec=manifest["spec"])


def _not_installed(
    served: ServedModel,
    chosen: ServingRuntime,
    others: Sequence[ServingRuntime],
    installed: ServingRuntime | None,
) -> BlockedError:
    model_format = served.model.model_format.name
    if served.model.runtime:
        cause = f"the runtime {chosen.name} is not installed on this machine"
        acceptable = [chosen]
    else:
        cause = f"no server for {model_format} models is installed on this machine"
        acceptable = [chosen, *others]
    remedies = [needs_of(runtime, model_format).how_to_install for runtime in acceptable]
    if installed:
        remedies.append(f"use --runtime {installed.name}")
    remedies.append("add --containers to run its image")
    remedy = ", or ".join(dict.fromkeys(filter(None, remedies)))
    return BlockedError(served.path, cause, remedy, NOT_INSTALLED)
