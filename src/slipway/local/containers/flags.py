"""Says in the flags of `podman run` and `docker run` what a container's spec says. Nothing here acts."""

import csv
import io
import math
from collections.abc import Mapping
from typing import NamedTuple

from slipway.kube.objects import Json
from slipway.kube.quantities import parse_quantity
from slipway.local.containers.engine import DOCKER, PODMAN, Traits
from slipway.local.gpus import GpuGrant

SHARED_MEMORY = "/dev/shm"
# containerd grants these and podman does not. sshd needs them.
_MISSING_IN_PODMAN = ("AUDIT_WRITE", "SYS_CHROOT")
# The engines refuse less.
_LEAST_MEMORY = 6 * 2**20
_LEAST_CORES = 0.01
_KEEP_GROUPS = "--group-add=keep-groups"
_LONGEST_LINE = 60_000


class Bind(NamedTuple):
    """A file or folder of this machine, and where a container sees it."""

    source: str
    target: str
    read_only: bool

    @property
    def flag(self) -> str:
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        if self.read_only:
            fields.append("readonly")
        text = io.StringIO()
        csv.writer(text).writerow(fields)
        return f"--mount={text.getvalue().removesuffix(csv.excel.lineterminator)}"


def security_of(pod_spec: Json, container: Json) -> Json:
    """The container's securityContext, over that of its pod."""
    return {**pod_spec.get("securityContext", {}), **container.get("securityContext", {})}


def user_of(security: Json, images_user: str) -> str:
    """The value of `--user`. Empty means root."""
    user = str(security.get("runAsUser", images_user))
    if "runAsGroup" in security:
        return f"{user.partition(':')[0] or 0}:{security['runAsGroup']}"
    return user


def drops_capability(security: Json, name: str) -> bool:
    return not {"ALL", name}.isdisjoint(_capabilities(security, "drop"))


def _capabilities(security: Json, change: str) -> list[str]:
    return [name.upper().removeprefix("CAP_") for name in security.get("capabilities", {}).get(change, ())]


def security_flags(security: Json, engine: str, *, is_root: bool) -> list[str]:
    # With SELinux, the other way to let a container at the user's files would be to relabel them for good.
    flags = ["--security-opt=label=disable"]
    groups = list(security.get("supplementalGroups", ()))
    if "fsGroup" in security:
        groups.append(security["fsGroup"])
    flags += [f"--group-add={group}" for group in groups]
    added = _capabilities(security, "add")
    if engine == PODMAN and is_root:
        added += [name for name in _MISSING_IN_PODMAN if not drops_capability(security, name)]
    flags += [f"--cap-add={name}" for name in added]
    flags += [f"--cap-drop={name}" for name in _capabilities(security, "drop")]
    if security.get("allowPrivilegeEscalation") is False:
        flags.append("--security-opt=no-new-privileges")
    if security.get("readOnlyRootFilesystem"):
        flags.append("--read-only")
        if engine == PODMAN:
            # Otherwise /tmp would be writable here, and not on a cluster.
            flags.append("--read-only-tmpfs=false")
    return flags


def with_gpus(flags: list[str], grant: GpuGrant, engine: str, traits: Traits) -> list[str]:
    """podman cannot both keep the user's groups, which AMD's devices need, and add others."""
    for_gpus = grant.engine_flags(engine)
    if _KEEP_GROUPS not in for_gpus:
        return [*flags, *for_gpus]
    if not traits.rootless:
        # With root, the devices' groups can be named by number, as for Docker.
        return [*flags, *grant.engine_flags(DOCKER)]
    return [*(flag for flag in flags if not flag.startswith("--group-add=")), *for_gpus]


def limits_of(container: Json) -> Json:
    return dict(container.get("resources", {}).get("limits", {}))


def limit_flags(container: Json, traits: Traits, cores: int) -> list[str]:
    limits = limits_of(container)
    flags = []
    if traits.limits_memory and (memory := parse_quantity(limits.get("memory", 0))):
        size = min(max(math.ceil(memory), _LEAST_MEMORY), 2**62)
        # A node has no swap to hide the excess in.
        flags += [f"--memory={size}", f"--memory-swap={size}"]
    cpu = float(parse_quantity(limits.get("cpu", 0)))
    # Docker refuses a limit above the number of cores, which would limit nothing anyway.
    if traits.limits_cpu and 0 < cpu < (traits.cores or cores):
        flags.append(f"--cpus={max(cpu, _LEAST_CORES):.3f}")
    return flags


def is_shared_memory(mount: Json, volume: Json) -> bool:
    """Whether the mount only serves to enlarge /dev/shm, which the engine then provides."""
    return mount["mountPath"].rstrip("/") == SHARED_MEMORY and "emptyDir" in volume


def shared_memory_flags(pod_spec: Json, machines_memory: int) -> list[str]:
    """Without such a mount, the engines and Kubernetes all give 64 MiB."""
    volumes = {volume["name"]: volume for volume in pod_spec.get("volumes", ())}
    sizes = []
    for container in (*pod_spec.get("initContainers", ()), *pod_spec["containers"]):
        for mount in container.get("volumeMounts", ()):
            if is_shared_memory(mount, volumes[mount["name"]]):
                limit = (volumes[mount["name"]]["emptyDir"] or {}).get("sizeLimit", 0)
                sizes.append(min(math.ceil(parse_quantity(limit)) or machines_memory, machines_memory))
    return [f"--shm-size={max(sizes)}"] if sizes else []


def program_words(image: str, command: list[str], args: list[str]) -> list[str]:
    """The last words of the command line. As in Kubernetes, a `command` also drops the image's arguments."""
    if not command:
        return [image, *args]
    # With no entry point, the first argument is the program. podman would read a named one as JSON.
    return ["--entrypoint=", image, *command, *args]


def split_variables(variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return the text of an `--env-file`, and the variables that such a file cannot hold.

    No value is put on a command line, where every user of the machine could read it.
    """
    lines = []
    others = {}
    for name, value in variables.items():
        line = f"{name}={value}"
        if line.isprintable() and len(line.encode()) < _LONGEST_LINE:
            lines.append(f"{line}\n")
        else:
            others[name] = value
    return "".join(lines), others
