"""Runs the programs of Slipway's own image, such as the fetcher, as processes. No registry has that image."""

import asyncio
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slipway.errors import FieldPath
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.local.host import PodContext
from slipway.local.mounts import PodFolders
from slipway.local.processes import ProcessSandbox, runs_our_program
from slipway.local.sandbox import Execution, Exit, Site
from slipway.output.lines import Bars
from slipway.planning.settings import OWN_IMAGE


def is_own_program(container: Json) -> bool:
    words = [*container.get("command", ()), *container.get("args", ())]
    return container.get("image") == OWN_IMAGE and runs_our_program(words)


class OwnPrograms:
    """Those containers of one pod that run our programs."""

    def __init__(self, context: PodContext, site: Site, folders: PodFolders) -> None:
        # Its notes are about rewritten paths, which are no news to someone who wrote none.
        self.processes = ProcessSandbox(context, site, folders)
        self._context = context
        self._folders = folders
        self._specs: dict[str, Json] = {}
        self._delivered: list[Path] = []

    def add(self, container: Json, path: FieldPath) -> None:
        self._specs[container["name"]] = container
        self.processes.add(container, path)
        volumes = (
            volume for volume in self._context.spec.get("volumes", ()) if "persistentVolumeClaim" in volume
        )
        mounted = {mount["name"] for mount in container.get("volumeMounts", ())}
        if any(volume["name"] in mounted for volume in volumes):
            # Links to the cache would lead nowhere in other pods. The claim keeps the files anyway.
            self.processes.launches[container["name"]].environment.pop("SLIPWAY_CACHE", None)

    async def start(self, container: str) -> Execution:
        empty_dirs = {
            volume["name"] for volume in self._context.spec.get("volumes", ()) if "emptyDir" in volume
        }
        folders = {
            self._folders.volumes[mount["name"]].folder: self._is_only_read(mount["name"])
            for mount in self._specs[container].get("volumeMounts", ())
            if mount["name"] in empty_dirs
        }
        earlier_links = {link for folder in folders for link in _links_in(folder)}
        execution = await self.processes.start(container)
        return _DeliveringExecution(execution, folders, earlier_links, self._delivered)

    def remove_deliveries(self) -> None:
        """A run's record must not keep a model's gigabytes alive."""
        for file in self._delivered:
            with suppress(OSError):
                # A container may have put a link in a folder's place.
                if file.parent.resolve() == file.parent:
                    file.unlink()

    def _is_only_read(self, volume: str) -> bool:
        containers = (each for _, each in containers_of(self._context.spec) if not is_own_program(each))
        mounts = (mount for container in containers for mount in container.get("volumeMounts", ()))
        return all(mount.get("readOnly") for mount in mounts if mount["name"] == volume)


def _links_in(folder: Path) -> Iterator[Path]:
    for parent, _, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(parent, name) for name in files))


@dataclass
class _DeliveringExecution:
    """One of our programs, whose links to the model cache become files that a container can read."""

    execution: Execution
    # The pod's own folders that it fills, each with whether the pod's containers only read it.
    folders: dict[Path, bool]
    # The links that were there before. An image may have made them, and they may lead anywhere.
    earlier_links: Collection[Path]
    # Every file that it delivers is added to this.
    delivered: list[Path]

    async def wait(self, emit: Callable[[str | Bars], None]) -> Exit:
        end = await self.execution.wait(emit)
        if not end.code:
            await asyncio.to_thread(self._deliver)
        return end

    def stop(self, grace: float) -> None:
        self.execution.stop(grace)

    def _deliver(self) -> None:
        for folder, is_only_read in self.folders.items():
            for link in set(_links_in(folder)).difference(self.earlier_links):
                _make_real(link, may_share=is_only_read)
                self.delivered.append(link.resolve())
                for parent in link.relative_to(folder).parents:
                    (folder / parent).chmod(0o777)


def _make_real(link: Path, *, may_share: bool) -> None:
    """A hard link costs nothing, but a write to it would change the original, and so would a new mode."""
    original = link.resolve()
    mode = stat.S_IMODE(original.stat().st_mode)
    link.unlink()
    if may_share and mode & stat.S_IROTH:
        with suppress(OSError):
            link.hardlink_to(original)
            return
    shutil.copyfile(original, link)
    link.chmod(mode | 0o644)
