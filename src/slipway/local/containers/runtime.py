"""The `ContainerRuntime` that uses podman or docker."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import cache

from slipway.kube.objects import Json, Workload
from slipway.kube.rules import containers_of
from slipway.local.containers import checks, flags
from slipway.local.containers.engine import DOCKER, ContainerEngine
from slipway.local.containers.facilities import Facilities
from slipway.local.containers.janitor import Janitor
from slipway.local.containers.own_programs import is_own_program
from slipway.local.containers.sandbox import EngineSandbox
from slipway.local.host import PodContext
from slipway.local.ports import LocalPeers
from slipway.local.sandbox import Sandbox, Site
from slipway.planning.observed import Address
from slipway.planning.settings import CONTAINERS


class _NamedPeers(LocalPeers):
    """Pods find each other by their names, as on a cluster. Only what is published gets a port here."""

    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        return Address(name, port)


class EngineRuntime:
    """Runs each container in its image, on a network that belongs to this run alone."""

    capabilities = CONTAINERS

    def __init__(self, program: str, note: Callable[[str], None]) -> None:
        self._engine = ContainerEngine(program)
        # Each different note is given once.
        self._note = cache(note)
        self._facilities = Facilities(self._engine, self._note)
        self._janitor: Janitor | None = None
        self.description = f"in containers, with {self._engine.name}"

    def ignored_fields(self, pod_spec: Json) -> set[str]:
        return checks.ignored_fields(pod_spec)

    def new_peers(self, workload: Workload) -> LocalPeers:
        return _NamedPeers()

    def sandbox(self, context: PodContext, site: Site) -> Sandbox:
        return EngineSandbox(context, site, self._facilities)

    async def open(self, pod_specs: Sequence[Json]) -> None:
        """Each question to the engine takes a good part of a second, so they are all asked at once."""
        facilities = self._facilities
        self._janitor = facilities.janitor = Janitor(self._engine.program, facilities.label)
        self._engine.lifeline = self._janitor.lifeline
        containers = [
            (spec, container)
            for spec in pod_specs
            for _, container in containers_of(spec)
            if not is_own_program(container)
        ]
        volumes = (
            volume["image"] for spec in pod_specs for volume in spec.get("volumes", ()) if "image" in volume
        )
        await _side_by_side(
            self._learn_traits([container for _, container in containers]),
            facilities.network.create(self._engine, facilities.labels),
            *(self._check_image(spec, container) for spec, container in containers),
            *(facilities.images.get(volume["reference"], is_only_read=True) for volume in volumes),
        )

    async def close(self) -> None:
        await self._facilities.images.close()
        if self._janitor:
            self._engine.lifeline = asyncio.subprocess.DEVNULL
            for trouble in await asyncio.to_thread(self._janitor.finish):
                self._note(trouble)

    async def _learn_traits(self, containers: Sequence[Json]) -> None:
        engine = self._engine
        limited = {name for container in containers for name in flags.limits_of(container)}
        # `podman info` is slow, and all that it would add is which limits work without root.
        if engine.name == DOCKER or (engine.traits.rootless and limited & {"cpu", "memory"}):
            await engine.learn_traits()
        enforced = {"cpu": engine.traits.limits_cpu, "memory": engine.traits.limits_memory}
        if lost := [name for name in enforced if name in limited and not enforced[name]]:
            self._note(f"ignoring limits of {' and '.join(lost)}: {engine.name} has no cgroup for them here")

    async def _check_image(self, pod_spec: Json, container: Json) -> None:
        facilities = self._facilities
        image = await facilities.images.get(container["image"], container.get("imagePullPolicy", ""))
        security = flags.security_of(pod_spec, container)
        user_id = await facilities.images.user_id(
            image, flags.user_of(security, image.user), facilities.labels
        )
        checks.check_against_image(container, image, security, user_id)


async def _side_by_side(*steps: Coroutine[object, object, object]) -> None:
    """Raise the first error, and cancel the other steps."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for step in steps:
                tasks.create_task(step)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
