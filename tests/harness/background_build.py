"""Builds the model server's image at a low priority, in the gaps that the cheaper tiers leave."""

import os
import sys
from pathlib import Path

from tests.harness import CHECKOUT, images
from tests.harness.daemons import Daemons


class BackgroundBuild:
    def __init__(self) -> None:
        self._daemons = Daemons()
        self._archive = self._daemons.folder / "transformers.tar"
        env = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        self._daemons.start("build", "nice", sys.executable, "-m", __name__, self._archive, env=env)

    def archive(self) -> Path:
        self._daemons.finish("build")
        return self._archive

    def close(self) -> None:
        self._daemons.__exit__()


if __name__ == "__main__":
    images.build_operator_dependencies()
    images.build_transformers_archive(Path(sys.argv[1]))
