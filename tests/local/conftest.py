import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.harness.commands import run


@dataclass
class Folder:
    """A user's working folder."""

    path: Path
    started: list[subprocess.Popen] = field(default_factory=list)

    def save(self, *documents):
        (self.path / "job.yaml").write_text("\n---\n".join(map(json.dumps, documents)))

    def slipway(self, *arguments, **options):
        return run("slipway", *arguments, cwd=self.path, check=False, timeout=300, **options)

    def run(self, *documents, flags=(), **options):
        self.save(*documents)
        return self.slipway("run", "job.yaml", *flags, **options)

    def start(self, *documents, flags=(), **options):
        self.save(*documents)
        command = ["slipway", "run", "job.yaml", *flags]
        self.started.append(
            subprocess.Popen(command, cwd=self.path, stdout=subprocess.PIPE, text=True, **options)
        )
        return self.started[-1]


@pytest.fixture
def folder(tmp_path):
    # Awkward on purpose: it is spliced into users' shell scripts.
    folder = Folder(tmp_path / "Sam's $(project) folder")
    folder.path.mkdir()
    yield folder
    for process in folder.started:
        with process:
            process.kill()
