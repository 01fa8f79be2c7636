"""One pod in an engine."""

import asyncio
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from slipway.errors import UserError, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.local.containers import checks, flags, gateway_relay
from slipway.local.containers.execution import EngineExecution
from slipway.local.containers.facilities import Facilities
from slipway.local.containers.images import StoredImage
from slipway.local.containers.kubectl import KubectlStandIn
from slipway.local.containers.mounting import Identity, PodMounts
from slipway.local.containers.network import hostname_of
from slipway.local.containers.own_programs import OwnPrograms, is_own_program
from slipway.local.containers.pod_network import EXEC_ALLOWANCE_SECONDS, PodNetwork
from slipway.local.entrances import Entrance, published
from slipway.local.host import PodContext
from slipway.local.probes import port_number
from slipway.local.process import Launch
from slipway.local.resolved import ResolvedContainer, resolve
from slipway.local.sandbox import Execution, Site
from slipway.local.variables import expand, threads_per_process
from slipway.planning.hints import EXEC_TARGETS_VARIABLE, HINT_VARIABLES


class EngineSandbox:
    """A pod whose images, mounts, users, limits and network are real. See `Sandbox`."""

    exec_allowance = EXEC_ALLOWANCE_SECONDS

    def __init__(self, context: PodContext, site: Site, facilities: Facilities) -> None:
        # A template that is only being checked has no UID, and takes no address.
        if "uid" in context.metadata:
            context = replace(context, address=facilities.network.address_of(context.metadata))
        pod_folder = site.volumes_of(context.metadata)
        self.notes: list[str] = []
        self._context = context
        self._site = site
        self._facilities = facilities
        self._name = context.metadata["name"]
        self._private = context.host.scratch / f"{pod_folder.name}.engine"
        self._mounts = PodMounts(context, pod_folder, facilities.engine)
        self._network = PodNetwork(context, site.peers, facilities, self._private)
        self._own_programs = OwnPrograms(context, site, self._mounts.folders)
        self._containers: dict[str, ResolvedContainer] = {}
        self._entrances: dict[str, Entrance] = {}
        self._kubectl: KubectlStandIn | None = None
        for path, container in containers_of(context.spec):
            if is_own_program(container):
                self._own_programs.add(container, path)
            else:
                resolved = resolve(context, self._mounts.folders, container, path)
                context.problems.extend(checks.problems_of(resolved))
                self._containers[container["name"]] = resolved

    async def prepare(self) -> None:
        self._mounts.create()
        self._private.mkdir()
        self._network.join()
        for volume in self._context.spec.get("volumes", ()):
            if "image" in volume:
                await self._copy_from_image(volume)
        side_by_side = [
            container
            for container in self._containers.values()
            if container.path[0] == "containers" or container.spec.get("restartPolicy") == "Always"
        ]
        if len(side_by_side) > 1:
            await self._network.hold_open([await self._image(container) for container in side_by_side])

    async def start(self, container: str) -> Execution:
        if container not in self._containers:
            return await self._own_programs.start(container)
        resolved = self._containers[container]
        facilities = self._facilities
        image = await self._image(resolved)
        words = await self._flags(resolved, image)
        text, variables = flags.split_variables(self._variables(resolved, image))
        variables_file = self._private / f"{container}.env"
        variables_file.write_text(text, encoding="utf-8")
        words += [f"--env-file={variables_file}", *(f"--env={name}" for name in variables)]
        execution = await self._run(resolved, words, variables, image)
        if resolved.command:
            execution.program = quoted(resolved.command[0])
        entrance = Entrance(
            self._name,
            container,
            container in self._site.main_containers,
            folder=str(execution.folder),
            engine=facilities.engine.program,
            name_in_engine=execution.name,
        )
        self._entrances[container] = entrance
        execution.entrance = published(entrance, self._site.run_folder, self._context.host.scratch)
        if resolved.path == ("containers", 0):
            execution.companion = partial(self._forward_ports, entrance)
        return execution

    async def _forward_ports(self, entrance: Entrance) -> None:
        called = gateway_relay.ports_called(self._context.spec, self._site.gateway_ports)
        await asyncio.gather(
            self._network.forward_service_ports(entrance),
            gateway_relay.relay(called, entrance, self._facilities, self._context.host.scratch),
        )

    def launch_inside(self, container: str, command: list[str]) -> Launch:
        if container not in self._containers:
            return self._own_programs.processes.launch_inside(container, command)
        # As the kubelet does, only plain values are expanded. A Secret's stays off the command line.
        env = self._containers[container].spec.get("env", ())
        plain = {variable["name"]: variable["value"] for variable in env if "value" in variable}
        return self._entrances[container].launch([expand(word, plain) for word in command])

    async def answers(self, container: str, probe: Json) -> bool:
        if container not in self._containers:
            return await self._own_programs.processes.answers(container, probe)
        port = port_number(self._containers[container].spec, probe)
        return await self._network.answers(probe, port, self._entrances[container])

    async def remove(self) -> None:
        if self._kubectl:
            await self._kubectl.close()
        self._network.leave()
        await self._network.close()
        await self._mounts.release(self._facilities.note)
        self._own_programs.remove_deliveries()
        shutil.rmtree(self._private, ignore_errors=True)

    async def _image(self, container: ResolvedContainer) -> StoredImage:
        return await self._facilities.images.get(container.spec["image"])

    async def _flags(self, container: ResolvedContainer, image: StoredImage) -> list[str]:
        facilities = self._facilities
        engine = facilities.engine
        spec = container.spec
        security = flags.security_of(self._context.spec, spec)
        user = flags.user_of(security, image.user)
        user_id = await facilities.images.user_id(image, user, facilities.labels)
        checks.check_against_image(spec, image, security, user_id)

        words = [*facilities.labels, "--stop-timeout=0", "--no-healthcheck", *self._network.flags()]
        if user != image.user:
            words.append(f"--user={user}")
        if folder := spec.get("workingDir"):
            words.append(f"--workdir={os.path.join('/', folder)}")
        words += flags.security_flags(security, engine.name, is_root=user_id == 0)
        words += flags.limit_flags(spec, engine.traits, self._context.host.cores)
        binds = [*self._mounts.binds(spec, container.variables), *self._kubectl_binds(container)]
        if all(bind.target != self._network.hosts.target for bind in binds):
            binds.append(self._network.hosts)
        words += self._mounts.lend(spec, Identity(image, user_id, security), facilities)
        words = flags.with_gpus(words, self._context.gpus.of(spec), engine.name, engine.traits)
        return list(dict.fromkeys([*words, *(bind.flag for bind in binds)]))

    def _variables(self, container: ResolvedContainer, image: StoredImage) -> dict[str, str]:
        """Our defaults, overridden by the image's variables, overridden by the container's."""
        threads = threads_per_process(self._context, container.variables)
        defaults = {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": str(threads)}
        variables = {name: value for name, value in defaults.items() if name not in image.variable_names}
        variables |= self._network.proxy_exceptions(self._site.replicas)
        variables["HOSTNAME"] = hostname_of({"metadata": self._context.metadata, "spec": self._context.spec})
        return variables | {
            name: value for name, value in container.variables.items() if name not in HINT_VARIABLES
        }

    def _kubectl_binds(self, container: ResolvedContainer) -> list[flags.Bind]:
        if EXEC_TARGETS_VARIABLE not in container.variables:
            return []
        if self._kubectl is None:
            targets = container.variables[EXEC_TARGETS_VARIABLE].split(",")
            self._kubectl = KubectlStandIn(self._private, self._site.run_folder, targets)
        return self._kubectl.binds

    async def _run(
        self, container: ResolvedContainer, words: list[str], variables: dict[str, str], image: StoredImage
    ) -> EngineExecution:
        """Start the container, and try again without what podman turns out to lack."""
        facilities = self._facilities
        # A process with the ID 1 ignores SIGTERM unless it has a handler, and Ctrl-C would wait for it.
        wants_init = facilities.has_init and not self._network.shares_processes
        init = ["--init"] if wants_init else []
        name = facilities.new_name(self._name, container.spec["name"])
        (self._private / name).mkdir()
        execution = await EngineExecution.start(
            facilities.engine,
            name,
            [*words, *init, *flags.program_words(image.id, container.command, container.args)],
            variables,
            self._private / name,
        )
        folder_volume = f"--volume={os.path.join('/', container.spec.get('workingDir', ''))}"
        if wants_init and execution.lacks_init:
            facilities.has_init = False
            facilities.note("podman lacks catatonit, so some programs will be slow to stop; install it")
        elif execution.lacks_working_folder and folder_volume not in words:
            # Kubernetes and Docker create the folder.
            words = [*words, folder_volume]
        else:
            return execution
        await execution.wait(lambda line: None)
        return await self._run(container, words, variables, image)

    async def _copy_from_image(self, volume: Json) -> None:
        """Fill a volume of the type `image`. The engines cannot all mount a part of one."""
        facilities = self._facilities
        reference = volume["image"]["reference"]
        image = await facilities.images.get(reference, is_only_read=True)
        name = facilities.new_name(self._name, volume["name"])
        folder = self._mounts.folders.volumes[volume["name"]].folder.absolute()
        await facilities.engine.ask(
            "create", f"--name={name}", *facilities.labels, "--entrypoint=none", image.id
        )
        try:
            for sub_path in self._mounts.sub_paths_of(volume["name"]):
                place = Path(folder, sub_path)
                place.parent.mkdir(parents=True, exist_ok=True)
                answer = await facilities.engine.ask("cp", f"{name}:/{sub_path or '.'}", str(place))
                if answer.code:
                    raise UserError(f"cannot read the image {quoted(reference)}: {answer.complaint}")
        finally:
            await facilities.engine.ask("rm", "--force", "--volumes", name)
