"""What all the pods of one run share in the engine."""

import itertools
import secrets
from collections.abc import Callable

from slipway.local.containers.engine import RUN_LABEL, ContainerEngine
from slipway.local.containers.images import RunImages
from slipway.local.containers.janitor import Janitor
from slipway.local.containers.network import RunNetwork


class Facilities:
    """The engine, and the images, network and janitor of one run. Constructing it starts nothing."""

    janitor: Janitor

    def __init__(self, engine: ContainerEngine, note: Callable[[str], None]) -> None:
        self._id = secrets.token_hex(4)
        self._numbers = itertools.count()
        self.engine = engine
        self.note = note
        self.label = f"{RUN_LABEL}={self._id}"
        self.labels = [f"--label={self.label}"]
        self.images = RunImages(engine, note)
        self.network = RunNetwork(f"slipway-{self._id}")
        # podman has an init process only if catatonit is installed, which shows at the first try.
        self.has_init = True

    def new_name(self, pod: str, container: str) -> str:
        """A container's name in the engine. It is one DNS label, since the engine may serve it as one."""
        words = f"{pod}-{container}".replace(".", "-")[-36:].strip("-")
        return f"slipway-{self._id}-{words}-{next(self._numbers)}"
