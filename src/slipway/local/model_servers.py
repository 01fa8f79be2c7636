"""Finds out whether a built-in runtime's server is installed on this machine, and how it is installed."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from slipway.api.kserve import LOCAL_COMMAND, MAIN_CONTAINER
from slipway.serving.runtimes import ServingRuntime

# Finding a module does not import it, which for PyTorch would take seconds.
_FIND_MODULES = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
# MLServer has a plug-in for each format. These are the ones that pip can install.
_MLSERVER_PLUG_INS = ("sklearn", "xgboost", "lightgbm", "mlflow")


class ServerNeeds(NamedTuple):
    """What must be on this machine for a runtime to serve one format."""

    program: str
    # Those that the program's own Python must have.
    modules: Sequence[str] = ()
    # Empty if no package manager has it.
    how_to_install: str = ""

    def are_met(self) -> bool:
        # The same path as a container's process gets.
        path = os.environ.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
        found = shutil.which(self.program, path=path)
        if found is None:
            return False
        python = _python_of(Path(found))
        if not self.modules or python is None:
            return True
        search = subprocess.run([python, "-c", _FIND_MODULES, *self.modules], capture_output=True)
        return search.returncode == 0


def needs_of(runtime: ServingRuntime, model_format: str) -> ServerNeeds:
    """What a runtime that `runs_locally` needs."""
    match _local_command(runtime):
        case ["python", "-m", "slipway.runtime", *_]:
            advice = "run `pip install torch '.[serve]'` in a clone of Slipway"
            return ServerNeeds(sys.executable, ["torch", "transformers"], advice)
        case ["python", "-m", module, *_]:
            return ServerNeeds("python", [module])
        case ["mlserver", *_]:
            advice = f"run `pip install mlserver mlserver-{model_format}`"
            return ServerNeeds(
                "mlserver", [f"mlserver_{model_format}"], advice if model_format in _MLSERVER_PLUG_INS else ""
            )
        case ["sh", "-c", _, "ray_group.sh"]:
            return ServerNeeds("python", ["ray", "huggingfaceserver"])
        case ["vllm", *_] | ["sh", "-c", _, "vllm_group.sh"]:
            return ServerNeeds("vllm", [], "run `pip install vllm`")
        case ["sh", "-c", _, "llama_cpp.sh"]:
            return ServerNeeds("llama-server", [], "install llama.cpp, as from conda-forge or Homebrew")
        case words:
            return ServerNeeds(words[0])


def _local_command(runtime: ServingRuntime) -> list[str]:
    if command := runtime.containers[MAIN_CONTAINER].get("command"):
        return list(command)
    words = shlex.split(runtime.source.metadata.annotations[LOCAL_COMMAND])
    return list(dropwhile(lambda word: "=" in word, words))


def _python_of(program: Path) -> Path | None:
    """The Python that runs a program which pip installed. None if it is not beside the program."""
    if program.name.startswith("python"):
        return program
    # pipx and uv put only a link on the path.
    python = program.resolve().with_name("python")
    return python if python.exists() else None
