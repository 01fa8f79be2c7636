"""`slipway gateway`: runs a service's gateway, in a pod or beside a local run, or the guard of one pod."""

import gc
import logging
import os
import resource
import socket
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import uvloop
from prometheus_client import disable_created_metrics

from slipway.cli.options import CommandOptions
from slipway.gateway.program import GatewayProgram, GatewaySettings
from slipway.gateway.seams import Seams
from slipway.gateway.signals import stop_event


@dataclass(frozen=True)
class GatewayFlags(CommandOptions):
    """The arguments of `slipway gateway`."""

    table: str | None
    guard: bool
    socket: str | None
    admin_port: int | None


def gateway(options: GatewayFlags) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    disable_created_metrics()  # type: ignore[no-untyped-call]
    _allow_many_connections()
    if options.guard:
        from slipway.gateway.guard import run_guard

        return uvloop.run(run_guard())
    settings = GatewaySettings(pod_name=os.environ.get("POD_NAME") or socket.gethostname())
    if options.admin_port is not None:
        settings = replace(settings, admin_port=options.admin_port)
    if options.socket:
        from slipway.gateway.local_seams import local_seams

        seams = local_seams(Path(options.socket))
        settings = replace(settings, host="127.0.0.1", shutdown_delay_seconds=0, has_guards=False)
    else:
        from slipway.gateway.cluster_seams import cluster_seams

        namespace = options.namespace or os.environ.get("POD_NAMESPACE")
        seams = cluster_seams(options.table or "", namespace, options.kubeconfig, options.context)
        if "KUBERNETES_SERVICE_HOST" not in os.environ:
            # On a laptop, nothing should be opened to the network unasked.
            settings = replace(settings, host="127.0.0.1")
    uvloop.run(_serve(seams, settings))
    return 0


async def _serve(opened_seams: AbstractAsyncContextManager[Seams], settings: GatewaySettings) -> None:
    from slipway.gateway.scaling_loop import keep_scaled

    stop = stop_event()
    async with opened_seams as seams:
        # Every stream would wait while the collector went through the modules' objects again.
        gc.freeze()
        await GatewayProgram(seams, settings, keep_scaled).run(stop)


def _allow_many_connections() -> None:
    """Each stream takes two files, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
