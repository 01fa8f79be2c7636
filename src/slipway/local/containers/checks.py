"""What keeps a container from running in an engine, and which of its fields have no effect there."""

import re
from collections.abc import Iterator

from slipway.errors import Problem, UserError, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.local import ignored
from slipway.local.containers.flags import split_variables
from slipway.local.containers.images import StoredImage
from slipway.local.resolved import ResolvedContainer

_PLAIN_NAME = re.compile(r"[-._a-zA-Z0-9]+")
# The engine's own command would obey these.
_STEERS_THE_ENGINE = re.compile(
    r"_?(LD_|DYLD_|GCONV_|DOCKER_|CONTAINERS?_|PODMAN_|REGISTRY_AUTH|STORAGE_(DRIVER|OPTS)|XDG_|GODEBUG)"
)
_ALSO_HONOURED = {
    *("image", "resources", "securityContext", "readOnly", "imagePullPolicy"),
    *("hostname", "subdomain", "hostAliases", "shareProcessNamespace", "dnsConfig"),
    ignored.ALL_BUT_GPUS,
    ignored.stood_in_for("image"),
}
_HONOURED_IN_SECURITY = {
    *("runAsUser", "runAsGroup", "runAsNonRoot", "fsGroup", "supplementalGroups"),
    *("capabilities", "allowPrivilegeEscalation", "readOnlyRootFilesystem"),
}
_ENGINES_DEFAULT = ("seccompProfile", {"type": "RuntimeDefault"})


def ignored_fields(pod_spec: Json) -> set[str]:
    names = ignored.ignored_fields(pod_spec) - _ALSO_HONOURED
    names |= {f"dnsConfig.{key}" for key in pod_spec.get("dnsConfig", ()) if key != "searches"}
    containers = [container for _, container in containers_of(pod_spec)]
    for holder in (pod_spec, *containers):
        for key, value in holder.get("securityContext", {}).items():
            if value and key not in _HONOURED_IN_SECURITY and (key, value) != _ENGINES_DEFAULT:
                names.add(f"securityContext.{key}")
    for container in containers:
        resources = container.get("resources", {})
        if resources.get("requests", {}).keys() & {"cpu", "memory"}:
            names.add("requests of cpu and memory")
        if "ephemeral-storage" in resources.get("limits", {}):
            names.add("limits of ephemeral-storage")
        if container.get("imagePullPolicy") == "Always":
            names.add("imagePullPolicy: Always")
        if any("hostPort" in port for port in container.get("ports", ())):
            names.add("hostPort")
    return names


def problems_of(container: ResolvedContainer) -> Iterator[Problem]:
    if not container.spec.get("image", "").strip():
        yield Problem((*container.path, "image"), "none is given", "name one, or use --processes")
    where = (*container.path, "env")
    for name, value in container.variables.items():
        if not _PLAIN_NAME.fullmatch(name):
            yield Problem(where, f"an engine cannot set a variable named {quoted(name)}", "rename it")
        elif "\0" in value:
            yield Problem(where, f"{name} holds a NUL, which no variable can", "mount it as a file")
    # These reach the container through the environment of the engine's own command.
    for name in split_variables(container.variables)[1]:
        if _STEERS_THE_ENGINE.match(name) or name in ("HOME", "PATH", "TMPDIR"):
            yield Problem(where, f"{name} must be one line of plain text here", "remove its line breaks")
    if any("\0" in word for word in (*container.command, *container.args)):
        yield Problem((*container.path, "command"), "holds a NUL, which no argument can", "remove it")


def check_against_image(container: Json, image: StoredImage, security: Json, user_id: int | None) -> None:
    """Raise UserError for what a kubelet would refuse to start."""
    name = quoted(container["image"])
    if not (container.get("command") or container.get("args") or image.has_program):
        raise UserError(f"the image {name} has no entry point; give the container a `command`")
    if security.get("runAsNonRoot") and user_id == 0:
        raise UserError(f"the image {name} would run as root, which runAsNonRoot forbids; set runAsUser")
