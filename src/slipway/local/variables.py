"""A container's variables: those that its spec gives it, and the whole environment of its process."""

import os
import re
import sys
from collections.abc import Callable, Mapping

from slipway.errors import FieldPath
from slipway.kube.objects import Json
from slipway.local import downward
from slipway.local.host import PodContext
from slipway.planning.hints import CORES_VARIABLE, DEVICES_VARIABLE, HINT_VARIABLES, PROCESSES_VARIABLE

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_ENV_SOURCES = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}
_ENV_FROM_SOURCES = {"configMapRef": "ConfigMap", "secretRef": "Secret"}

# Adapts a user's text to this machine. It also gets what comes just before the text, such as a flag or
# the name of a variable, which may show that the text is an address.
Rewriter = Callable[[str, str], str]


def unchanged(text: str, label: str) -> str:
    """The rewriter that changes nothing."""
    return text


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand $(NAME) as Kubernetes does: an unknown name stays as written, and $$ is one $."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


def variables_of(context: PodContext, container: Json, path: FieldPath, rewrite: Rewriter) -> dict[str, str]:
    """Resolve the container's `envFrom` and then its `env`, in order, as the kubelet does."""
    variables = {
        CORES_VARIABLE: str(context.host.cores_per_pod),
        DEVICES_VARIABLE: str(context.gpus.of(container).processes),
    }
    for index, source in enumerate(container.get("envFrom", ())):
        variables |= _env_from(context, source, (*path, "envFrom", index), rewrite)
    for index, variable in enumerate(container.get("env", ())):
        name = variable["name"]
        if not variable.get("valueFrom"):
            variables[name] = expand(rewrite(variable.get("value", ""), name), variables)
            continue
        value = _value_from(context, container, variable, (*path, "env", index, "valueFrom"), rewrite)
        if value is not None:
            variables[name] = value
    return variables


def environment_of(context: PodContext, variables: Mapping[str, str]) -> dict[str, str]:
    """Our defaults, overridden by the user's own environment, overridden by the container's variables."""
    environment = {
        "PYTHONUNBUFFERED": "1",
        "SLIPWAY_CACHE": str(context.host.store.models),
        "OMP_NUM_THREADS": str(threads_per_process(context, variables)),
        **os.environ,
        "HOSTNAME": context.metadata["name"],
        **{name: value for name, value in variables.items() if name not in HINT_VARIABLES},
    }
    # So that `python` is found when slipway's own environment is not activated.
    environment["PATH"] = environment.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
    return environment


def threads_per_process(context: PodContext, variables: Mapping[str, str]) -> int:
    written = variables.get(PROCESSES_VARIABLE, "")
    processes = int(written) if written.isdecimal() else 1
    return max(context.host.cores_per_pod // max(processes, 1), 1)


def _env_from(context: PodContext, source: Json, path: FieldPath, rewrite: Rewriter) -> dict[str, str]:
    variables = {}
    for key, kind in _ENV_FROM_SOURCES.items():
        if key in source:
            contents = context.contents(kind, source[key], (*path, key)) or {}
            for name, content in contents.items():
                variables[source.get("prefix", "") + name] = _as_text(kind, name, content, rewrite)
    return variables


def _value_from(
    context: PodContext, container: Json, variable: Json, path: FieldPath, rewrite: Rewriter
) -> str | None:
    source = variable["valueFrom"]
    for key, kind in _ENV_SOURCES.items():
        if key in source:
            content = context.entry(kind, source[key], source[key]["key"], (*path, key))
            return None if content is None else _as_text(kind, variable["name"], content, rewrite)
    return downward.resolve(context, source, container, path)


def _as_text(kind: str, name: str, content: bytes, rewrite: Rewriter) -> str:
    text = os.fsdecode(content)
    # A password that happens to look like a path must reach the program as it is.
    return text if kind == "Secret" else rewrite(text, name)
