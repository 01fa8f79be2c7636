"""Finds each image in the engine's store, and pulls those that are not there."""

import asyncio
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from slipway import __version__
from slipway.errors import UserError, quoted
from slipway.kube.durations import duration
from slipway.kube.objects import Json
from slipway.local.containers.engine import PODMAN, ContainerEngine, complaint_in
from slipway.local.process import Launch, Process, only_lines

# Each processor's name in an image, by its name in the kernel.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_MODEL_SERVER = f"slipway-transformers:{__version__}"
_LAYER_BEGUN = re.compile(r"Copying blob |\w+: (Pulling fs layer|Already exists)")
_LAYER_DONE = re.compile(r"\w+: (Pull complete|Already exists)")
_PROGRESS_SECONDS = 5
# The engines give no codes, so the remedy can only be chosen by their words. The first match counts.
_REMEDIES = {
    r"no matching manifest|no image found in (manifest list|image index)": "use one for this processor",
    r"no space left": "free some disk space",
    r"invalid reference format|repository name must": "correct its name",
    r"unauthorized|denied|authentication required|no basic auth": "check its name, or run `{} login`",
    r"manifest unknown|not found|name unknown": "check its name and tag",
    r"x509|certificate|HTTP response to HTTPS": "have {} trust that registry",
}


@dataclass(frozen=True)
class StoredImage:
    """An image in the engine's store."""

    # Containers are started by this, so that a tag which moves during a run changes nothing.
    id: str
    architecture: str
    # Such as `1000`, `app` or `app:staff`. Empty means root.
    user: str
    variable_names: frozenset[str]
    has_program: bool


class RunImages:
    """The images of one run. Each is looked up, and pulled if need be, only once."""

    def __init__(self, engine: ContainerEngine, note: Callable[[str], None]) -> None:
        self._engine = engine
        self._note = note
        self._found: dict[str, asyncio.Task[StoredImage]] = {}
        self._user_ids: dict[tuple[str, str], asyncio.Task[int | None]] = {}

    async def get(self, name: str, pull_policy: str = "", *, is_only_read: bool = False) -> StoredImage:
        """Raises UserError if the image cannot be had, or cannot run here."""
        if name not in self._found:
            self._found[name] = asyncio.create_task(self._find(name, pull_policy))
        image = await asyncio.shield(self._found[name])
        if not is_only_read:
            self._check_processor(name, image.architecture)
        return image

    async def user_id(self, image: StoredImage, user: str, labels: list[str]) -> int | None:
        """The number of a user, who may be given by a name that only the image knows."""
        name = user.partition(":")[0]
        if name in ("", "root"):
            return 0
        if name.isdecimal():
            return int(name)
        if (image.id, name) not in self._user_ids:
            self._user_ids[image.id, name] = asyncio.create_task(self._ask_for_id(image, name, labels))
        return await asyncio.shield(self._user_ids[image.id, name])

    async def close(self) -> None:
        """End the pulls that are still under way."""
        tasks = [*self._found.values(), *self._user_ids.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _ask_for_id(self, image: StoredImage, name: str, labels: list[str]) -> int | None:
        flags = ["--rm", "--network=none", *labels, f"--user={name}", "--entrypoint=id"]
        answer = await self._engine.ask("run", *flags, image.id, "-u")
        return int(answer.output) if answer.output.strip().isdecimal() else None

    async def _find(self, name: str, pull_policy: str) -> StoredImage:
        found = await self._engine.inspect("image", name)
        if found is None:
            # An engine that is not running has no images either.
            await self._engine.learn_traits()
            found = await self._pull(name, pull_policy)
        config = found.get("Config") or {}
        return StoredImage(
            found["Id"],
            found.get("Architecture", ""),
            config.get("User") or "",
            frozenset(variable.partition("=")[0] for variable in config.get("Env") or ()),
            bool(config.get("Entrypoint") or config.get("Cmd")),
        )

    async def _pull(self, name: str, pull_policy: str) -> Json:
        engine = self._engine
        lacks = f"{engine.name} has no image {quoted(name)}"
        if pull_policy == "Never":
            raise UserError(f"{lacks}, and its imagePullPolicy is Never; build or load it")
        if name.startswith(_MODEL_SERVER):
            remedy = "build it as docs/transformers-runtime.md says, or use --processes"
            raise UserError(f"{lacks}, which no registry has; {remedy}")
        self._note(f"pulling {name}")
        # With the transport named, podman takes no name for a path of this machine.
        source = f"docker://{full_name(name)}" if engine.name == PODMAN else name
        # Under a keeper, so that no download goes on without us.
        pull = await Process.start(Launch([engine.program, "pull", "--", source], dict(os.environ), "/"))
        lines: list[str] = []
        reporting = asyncio.create_task(self._report_progress(name, lines))
        try:
            code = await pull.wait(only_lines(lines.append))
        finally:
            reporting.cancel()
        found = None if code else await engine.inspect("image", name)
        if found is None:
            complaint = complaint_in("\n".join(lines))
            remedy = remedy_for(complaint).format(engine.name)
            raise UserError(f"cannot pull {quoted(name)} ({complaint}); {remedy}")
        self._note(f"pulled {name}")
        return found

    async def _report_progress(self, name: str, lines: list[str]) -> None:
        """The engines draw their bars only on a terminal of their own, so this counts their layers."""
        now = asyncio.get_running_loop().time
        began = now()
        while True:
            await asyncio.sleep(max(_PROGRESS_SECONDS, (now() - began) / 4))
            layers = sum(1 for line in lines if _LAYER_BEGUN.match(line))
            progress = f"{layers} layers begun"
            if self._engine.name != PODMAN:
                progress = f"{sum(1 for line in lines if _LAYER_DONE.match(line))} of {layers} layers done"
            self._note(f"pulling {name}: {progress} after {duration(now() - began)}")

    def _check_processor(self, name: str, architecture: str) -> None:
        ours = _ARCHITECTURES.get(platform.machine(), platform.machine())
        if architecture in ("", ours):
            return
        difference = f"the image {quoted(name)} is for {architecture}, and this machine is {ours}"
        if not _is_emulated(architecture):
            raise UserError(f"{difference}; use an image for {ours}, or install QEMU's user emulation")
        self._note(f"{difference}; it is emulated, which is slow")


def _is_emulated(architecture: str) -> bool:
    # The engines' virtual machines come with emulators.
    if sys.platform != "linux":
        return True
    kernel_names = {ours: kernels for kernels, ours in _ARCHITECTURES.items()}
    return Path(f"/proc/sys/fs/binfmt_misc/qemu-{kernel_names.get(architecture, architecture)}").exists()


def full_name(name: str) -> str:
    """The name with its registry. Kubernetes takes a short name for Docker Hub's, where podman would ask."""
    first, slash, _ = name.partition("/")
    if not slash:
        return f"docker.io/library/{name}"
    names_a_registry = first == "localhost" or "." in first or ":" in first
    return name if names_a_registry else f"docker.io/{name}"


def remedy_for(complaint: str) -> str:
    """What to do about a pull that failed. `{}` stands for the engine's name."""
    remedies = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, complaint))
    return next(remedies, "check the connection to its registry, or load the image into {}")
