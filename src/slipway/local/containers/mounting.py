"""Mounts a pod's volumes in its containers, so that whichever user they run as can use them."""

import asyncio
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

from slipway.errors import Problem, UserError, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.local.containers.engine import PODMAN, ContainerEngine
from slipway.local.containers.facilities import Facilities
from slipway.local.containers.flags import Bind, drops_capability, is_shared_memory
from slipway.local.containers.images import StoredImage
from slipway.local.containers.lending import Loan, borrow, give_back
from slipway.local.host import PodContext
from slipway.local.mounts import PodFolders, plain_name_for, sub_path_of

# The volume that `--workdir` adds.
_WORKDIR_VOLUME = "slipway-workdir"
_READ_ONLY_SOURCES = {"configMap", "secret", "downwardAPI", "projected", "image"}


class Identity(NamedTuple):
    """Whom a container runs as."""

    image: StoredImage
    # None if the image would not say.
    user_id: int | None
    security: Json


class PodMounts:
    """The volumes of one pod in an engine. Nothing is changed until `create` is called."""

    def __init__(self, context: PodContext, pod_folder: Path, engine: ContainerEngine) -> None:
        self.folders = PodFolders(context, pod_folder, really_mounted=True)
        self._context = context
        self._pod_folder = pod_folder
        self._engine = engine
        self._specs = {volume["name"]: volume for volume in context.spec.get("volumes", ())}
        self._ledgers: dict[tuple[str, int | None], tuple[Loan, TextIO]] = {}
        for index, volume in enumerate(self._specs.values()):
            folder = self.folders.volumes[volume["name"]]
            if not folder.create and not folder.folder.exists():
                cause = f"this machine has no {quoted(str(folder.folder))}"
                remedy = "create it, or set `type: DirectoryOrCreate`"
                context.problems.append(Problem(("volumes", index, "hostPath", "path"), cause, remedy))

    @property
    def _owner(self) -> tuple[int, int]:
        """The user and group of this machine's files, as a container sees them."""
        return (0, 0) if self._engine.traits.rootless else (os.geteuid(), os.getegid())

    def create(self) -> None:
        self.folders.create()
        for name, volume in self.folders.volumes.items():
            if self._is_the_users(name) or "persistentVolumeClaim" in self._specs[name]:
                continue
            # The folder above keeps this machine's other users out.
            volume.folder.parent.chmod(0o700)
            for parent, _, _ in os.walk(volume.folder):
                os.chmod(parent, 0o755 if self._is_read_only(name) else 0o777)

    def mounts_of(self, container: Json) -> Iterator[Json]:
        for mount in container.get("volumeMounts", ()):
            if not is_shared_memory(mount, self._specs[mount["name"]]):
                yield mount

    def binds(self, container: Json, variables: Mapping[str, str]) -> list[Bind]:
        """Call this just before the container starts, since an earlier one may have made a subPath."""
        binds = []
        for mount in self.mounts_of(container):
            volume = self.folders.volumes[mount["name"]].folder.resolve()
            sub_path = sub_path_of(mount, variables)
            source = (volume / sub_path).resolve()
            if not source.is_relative_to(volume):
                raise UserError(f"the subPath {quoted(sub_path)} is a link that leads out of its volume")
            if not source.exists():
                source.mkdir(parents=True)
                source.chmod(stat.S_IMODE(volume.stat().st_mode))
            read_only = bool(mount.get("readOnly")) or self._is_read_only(mount["name"])
            target = os.path.join("/", mount["mountPath"])
            binds.append(Bind(plain_name_for(source, self._context.host.scratch), target, read_only))
        self._make_mount_points(container, binds)
        return binds

    def sub_paths_of(self, volume: str) -> list[str]:
        """The parts of a volume that are mounted. An empty one stands for the whole."""
        mounts = (mount for _, each in containers_of(self._context.spec) for mount in self.mounts_of(each))
        parts = {mount.get("subPath", "") for mount in mounts if mount["name"] == volume}
        return [""] if "" in parts else sorted(parts)

    def lend(self, container: Json, identity: Identity, facilities: Facilities) -> list[str]:
        """Let the container's user at its volumes. Return the flags that this takes."""
        if self._engine.traits.in_virtual_machine:
            return []
        is_root = identity.user_id == 0 and not drops_capability(identity.security, "DAC_OVERRIDE")
        is_stranger = identity.user_id != self._owner[0] and not is_root
        flags = []
        for mount in self.mounts_of(container):
            name = mount["name"]
            if self._is_read_only(name):
                self._fit_modes(name, identity, is_stranger=is_stranger)
            elif loan := self._loan(mount, identity.image, facilities.labels):
                key = (loan.folder, identity.user_id)
                if key not in self._ledgers:
                    facilities.janitor.remember(loan)
                    through_group = is_stranger and loan.folder != str(self._pod_folder.resolve())
                    self._ledgers[key] = loan, borrow(loan, identity.user_id, through_group=through_group)
            if is_stranger:
                flags = [f"--group-add={self._owner[1]}"]
        return flags

    async def release(self, note: Callable[[str], None]) -> None:
        """Give back what was lent, and remove the copies of images' files."""
        for _, ledger in self._ledgers.values():
            ledger.close()
        for loan, _ in self._ledgers.values():
            if trouble := await asyncio.to_thread(give_back, loan):
                note(trouble)
        for name, spec in self._specs.items():
            if "image" in spec:
                await asyncio.to_thread(shutil.rmtree, self.folders.volumes[name].folder, ignore_errors=True)

    def _make_mount_points(self, container: Json, binds: list[Bind]) -> None:
        """The engine cannot make one inside a ConfigMap's or a Secret's volume, which is read-only."""
        mounts = zip(self.mounts_of(container), binds, strict=True)
        for outer in (bind for mount, bind in mounts if self._is_read_only(mount["name"])):
            for inner in binds:
                if Path(outer.target) not in Path(inner.target).parents:
                    continue
                point = Path(outer.source, os.path.relpath(inner.target, outer.target))
                # An image's volume may hold links.
                if point.exists() or not point.resolve().is_relative_to(Path(outer.source).resolve()):
                    continue
                point.parent.mkdir(parents=True, exist_ok=True)
                if os.path.isdir(inner.source):
                    point.mkdir()
                else:
                    point.touch()

    def _is_read_only(self, volume: str) -> bool:
        return not _READ_ONLY_SOURCES.isdisjoint(self._specs[volume])

    def _is_the_users(self, volume: str) -> bool:
        """Whether the folder is one that the user named, and not one that Slipway made."""
        host = self._context.host
        folder = self.folders.volumes[volume].folder
        is_ours = folder.is_relative_to(host.store.root) or folder.is_relative_to(host.scratch)
        return "hostPath" in self._specs[volume] or not is_ours

    def _loan(self, mount: Json, image: StoredImage, labels: list[str]) -> Loan | None:
        name = mount["name"]
        if "hostPath" in self._specs[name] and name != _WORKDIR_VOLUME:
            return None
        is_the_users = self._is_the_users(name)
        if is_the_users and mount.get("readOnly"):
            return None
        folder = self.folders.volumes[name].folder
        if folder.is_relative_to(self._pod_folder):
            folder = self._pod_folder
        folder = folder.resolve()
        ledger = self._context.host.store.root / "lent" / hashlib.sha256(bytes(folder)).hexdigest()[:16]
        return Loan(str(folder), not is_the_users, str(ledger), self._chown_command(folder, image, labels))

    def _chown_command(self, folder: Path, image: StoredImage, labels: list[str]) -> list[str]:
        engine = self._engine
        chown = ["chown", "-h", "{}:{}".format(*self._owner)]
        if engine.name == PODMAN:
            return [engine.program, "unshare", *chown]
        mount = Bind(str(folder), str(folder), read_only=False).flag
        flags = ["--rm", "--network=none", "--user=0:0", "--security-opt=label=disable", *labels, mount]
        return [engine.program, "run", *flags, "--entrypoint=", image.id, *chown]

    def _fit_modes(self, name: str, identity: Identity, *, is_stranger: bool) -> None:
        """On a cluster these files are root's and the fsGroup's. Here they belong to whoever runs us."""
        volume = self.folders.volumes[name]
        for file, (_, mode) in volume.files.items():
            if is_stranger and (identity.user_id == 0 or "fsGroup" in identity.security):
                (volume.folder / file).chmod(mode & 0o777 | (mode & stat.S_IRWXU) >> 3)
            elif identity.user_id and not is_stranger and "secret" in self._specs[name]:
                # ssh refuses a key that its user owns and others can read.
                (volume.folder / file).chmod(mode & stat.S_IRWXU)
