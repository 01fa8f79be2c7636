"""The edits to a pod that all the ways of bringing in a model share."""

import itertools
from dataclasses import dataclass

from slipway.api.kserve import MAIN_CONTAINER, TRANSFORMER_CONTAINER
from slipway.kube.merging import merge
from slipway.kube.objects import Json

MODEL_VOLUME = "kserve-provision-location"


@dataclass
class ModelPod:
    """Wraps a pod's spec, and changes it in place."""

    spec: Json
    # Whether its containers see the model read-only.
    read_only: bool

    @property
    def server(self) -> Json:
        containers: list[Json] = self.spec["containers"]
        return next(
            (container for container in containers if container.get("name") == MAIN_CONTAINER), containers[0]
        )

    @property
    def readers(self) -> list[Json]:
        """The containers that see the model, the server first."""
        server = self.server
        transformers = (
            container
            for container in self.spec["containers"]
            if container.get("name") == TRANSFORMER_CONTAINER
        )
        transformer = next(transformers, server)
        return [server] if transformer is server else [server, transformer]

    def add_volume(self, stem: str, source: Json) -> str:
        """Add a volume and return its name: `stem`, with a number after it if that name is taken."""
        volumes = self.spec.setdefault("volumes", [])
        if "persistentVolumeClaim" in source:
            # A kubelet cannot mount one claim as two volumes of a pod.
            for volume in volumes:
                if source.items() <= volume.items():
                    return str(volume["name"])
        taken = {each["name"] for each in volumes}
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(1)))
        name = next(each for each in names if each not in taken)
        volumes.append({"name": name, **source})
        return name

    def mount(self, volume: str, path: str, **options: object) -> None:
        """Mount a volume in each container that reads the model."""
        mount = {"name": volume, "mountPath": path, "readOnly": self.read_only, **options}
        for container in self.readers:
            container |= merge(container, {"volumeMounts": [mount]})

    def add_init_container(self, container: Json) -> None:
        self.spec["initContainers"] = [*self.spec.get("initContainers", ()), container]
