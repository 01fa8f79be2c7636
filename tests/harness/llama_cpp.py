"""llama.cpp's programs, and models in its format."""

import platform
from pathlib import Path

from tests.harness.cache import cached
from tests.harness.downloads import install_conda_packages

PACKAGE = "llama.cpp=9222"


def programs() -> Path:
    """A folder with llama-server, llama-quantize and llama-gguf-split."""
    pins = (PACKAGE, platform.machine())
    return cached("llama-cpp", pins, lambda folder: install_conda_packages(folder, PACKAGE)) / "bin"
