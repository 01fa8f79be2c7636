"""Traefik, which is the test node's Ingress controller."""

import contextlib
import platform
from collections.abc import Iterator
from pathlib import Path

from tests.harness.cache import cached
from tests.harness.cluster import Cluster
from tests.harness.daemons import Daemons, free_port
from tests.harness.downloads import install_conda_packages
from tests.harness.object_stores import accepts_connections

PACKAGE = "traefik=3.7.1"


def traefik_program() -> Path:
    pins = (PACKAGE, platform.machine())
    return cached("traefik", pins, lambda folder: install_conda_packages(folder, PACKAGE)) / "bin/traefik"


@contextlib.contextmanager
def ingress_controller(cluster: Cluster) -> Iterator[str]:
    """Yields its URL. It has Traefik's defaults, so it dials pods itself and retries nothing."""
    port = free_port()
    with Daemons() as daemons:
        daemons.start(
            "traefik",
            traefik_program(),
            f"--entrypoints.web.address=127.0.0.1:{port}",
            "--providers.kubernetesingress=true",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            env=cluster.env,
        )
        daemons.wait_until(lambda: accepts_connections("127.0.0.1", port), "Traefik")
        yield f"http://127.0.0.1:{port}"
