"""conda-forge's build of oauth2-proxy."""

import platform
from pathlib import Path

from tests.harness.cache import cached
from tests.harness.downloads import install_conda_packages

PACKAGE = "oauth2-proxy=7.15.1"


def oauth2_proxy_program() -> Path:
    pins = (PACKAGE, platform.machine())
    prefix = cached("oauth2-proxy", pins, lambda folder: install_conda_packages(folder, PACKAGE))
    return prefix / "bin/oauth2-proxy"
