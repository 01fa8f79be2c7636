"""A user's folder on the machine with engines, and the small images that tests run there."""

import io
import json
import shutil
import signal
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.builders import role
from tests.harness import images
from tests.harness.commands import run
from tests.harness.engines import EngineUser, send_signal

# A short name, as in most manifests. Its entry point prints its arguments.
BUSYBOX = "image:1"
# It runs as the user `app`, and has no entry point.
AS_APP = "localhost/as-app:1"
APP = 1234
PYTHON = "localhost/open-mpi:test"


def add_file(contents, name, text, mode=0o644):
    entry = tarfile.TarInfo(name)
    entry.size = len(text.encode())
    entry.mode = mode
    contents.addfile(entry, io.BytesIO(text.encode()))


def busybox_layer(folder):
    layer = folder / "busybox.layer"
    with tarfile.open(layer, "w", dereference=True) as contents:
        contents.add(shutil.which("busybox"), "bin/busybox")
        for program in set(run("busybox", "--list").stdout.split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{program}")
            link.type = tarfile.SYMTYPE
            link.linkname = "busybox"
            contents.addfile(link)
        temporary = tarfile.TarInfo("tmp")
        temporary.type = tarfile.DIRTYPE
        temporary.mode = 0o1777
        contents.addfile(temporary)
        add_file(contents, "etc/passwd", f"root:x:0:0::/root:/bin/sh\napp:x:{APP}:{APP}::/tmp:/bin/sh\n")
        add_file(contents, "models/weights", "from the image")
    return layer


def write_small_images(folder):
    layers = [busybox_layer(folder)]
    echo = {"Entrypoint": ["echo", "entry point:"], "WorkingDir": "/bin"}
    images.write_archive(folder / "busybox.tar", BUSYBOX, layers, path="/bin", command=["default"], **echo)
    images.write_archive(folder / "app.tar", AS_APP, layers, path="/bin", command=[], User="app")
    return [folder / "busybox.tar", folder / "app.tar"]


def once(script=None, replicas=1, **container):
    return role(replicas, "Never", script=script, **container)


@dataclass
class Desk:
    """One user's working folder."""

    user: EngineUser
    path: Path
    started: list[subprocess.Popen] = field(default_factory=list)

    def hand_over(self):
        """Make all that the test has put in the folder the user's."""
        run("chown", "-R", f"{self.user.uid}:{self.user.uid}", self.path)

    def save(self, *documents):
        (self.path / "job.yaml").write_text("\n---\n".join(map(json.dumps, documents)))

    def slipway(self, *arguments, **options):
        return self.user.run("slipway", *arguments, cwd=self.path, check=False, **options)

    def run(self, *documents, flags=("--containers",), **options):
        self.save(*documents)
        return self.slipway("run", "job.yaml", *flags, **options)

    def succeed(self, *documents, **options):
        """Return what the run printed."""
        result = self.run(*documents, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    def start(self, *documents, flags=()):
        self.save(*documents)
        self.started.append(
            self.user.start("slipway", "run", "job.yaml", "--containers", *flags, cwd=self.path)
        )
        return self.started[-1]

    def end(self, process, number=signal.SIGINT):
        """Return what it printed from then on."""
        with suppress(OSError, ValueError):
            send_signal(process, number)
        return "" if process.stdout.closed else process.communicate(timeout=120)[0]


def read_until(process, *wanted):
    """Return the process's output, up to the line by which all these texts have come."""
    output = ""
    while not all(text in output for text in wanted):
        line = process.stdout.readline()
        assert line, f"it ended without {wanted}:\n{output}"
        output += line
    return output
