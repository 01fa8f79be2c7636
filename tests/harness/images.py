"""Container images, made with no registry and no Docker. Each is an archive that `docker load` would take."""

import hashlib
import io
import json
import os
import platform
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.harness import CHECKOUT, downloads
from tests.harness.cache import CACHE, cached, lock
from tests.harness.commands import run

PAUSE = "localhost/pause:test"
# The name that the examples use. On the test node it stands for the CPU build of the same release.
PYTORCH = "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"

# Bookworm's Python is 3.11, as in .venv, so the wheelhouse serves both.
DEBIAN = ("--variant=apt", "--include=python3,python3-venv,python-is-python3", "bookworm")
DEBIAN_PATH = "/usr/local/bin:/usr/bin:/bin"
# PyTorch loads none of these, and every byte is unpacked again on each run of the e2e tier.
PYTORCH_UNUSED = ("include", "share/doc", "share/man", "bin/protoc*", "lib/*.a", "lib/libmkl_scalapack*")

# Whatever a tool mounts or starts in here goes when the tool does.
CONTAINED = ("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")


def debian_layer() -> Path:
    """A root file system with Python, in place of a stock base image."""

    def fill(folder: Path) -> None:
        keyring = f"--keyring={downloads.DEBIAN_PACKAGES['debian-archive-keyring']}"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            env = os.environ | {"TMPDIR": scratch}
            run(*CONTAINED, "mmdebstrap", keyring, *DEBIAN, folder / "layer.tar", env=env)

    return cached("debian", DEBIAN, fill) / "layer.tar"


def pytorch_archive() -> Path:
    """Debian, with .venv's PyTorch packages where the stock image has them."""
    specs = (CHECKOUT / "scripts/pytorch-environment.txt").read_text().split()
    base = debian_layer()

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            prefix, layer = Path(scratch, "opt/conda"), Path(scratch, "layer.tar")
            downloads.install_conda_packages("--runs-at=/opt/conda", prefix, *specs)
            # conda leaves pure-Python packages uncompiled, and PyTorch imports much of SymPy in every pod.
            sympy = next(prefix.glob("lib/python3*/site-packages/sympy"))
            run(prefix / "bin/python", "-m", "compileall", "-q", "-j0", "-x", "/tests/", sympy)
            unused = [f"--exclude=opt/conda/{pattern}" for pattern in PYTORCH_UNUSED]
            run("tar", "--create", f"--file={layer}", f"--directory={scratch}", *unused, "opt")
            path = f"/opt/conda/bin:{DEBIAN_PATH}"
            write_archive(folder / "image.tar", PYTORCH, [base, layer], path=path, command=["python"])

    return cached("pytorch-image", (PYTORCH, specs, PYTORCH_UNUSED, DEBIAN), fill) / "image.tar"


def write_pause_archive(archive: Path) -> None:
    """The image that holds each pod's namespaces open."""
    layer = archive.with_suffix(".layer")
    with tarfile.open(layer, "w", dereference=True) as contents:
        contents.add(shutil.which("busybox"), "bin/sleep")
    write_archive(archive, PAUSE, [layer], path="/bin", command=["sleep", "2147483647"])


def build_operator_archive(archive: Path, name: str) -> None:
    """Builds the Containerfile from the present source. Needs no network: pip is given the wheelhouse."""
    base, wheels = debian_layer(), downloads.wheelhouse()
    base_name = f"localhost/{base.parent.name}"
    pip_settings = archive.with_suffix(".pip.conf")
    pip_settings.write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    build = [
        "build",
        "--layers",
        "--isolation=chroot",
        "--pull-never",
        f"--build-arg=BASE={base_name}",
        f"--volume={wheels}:/wheels:ro",
        f"--volume={pip_settings}:/etc/pip.conf:ro",
        f"--file={CHECKOUT / 'Containerfile'}",
    ]
    with lock("buildah"):
        if _buildah("inspect", "--type=image", base_name, check=False).returncode != 0:
            base_archive = archive.with_suffix(".base")
            write_archive(base_archive, base_name, [base], path=DEBIAN_PATH, command=["python"])
            _buildah("pull", f"docker-archive:{base_archive}")
            base_archive.unlink()
        # The tag keeps this stage's layers in buildah's cache when the finished image is removed.
        _buildah(*build, "--target=dependencies", f"--tag=localhost/{wheels.name}", CHECKOUT)
        _buildah(*build, "--target=operator", f"--tag={name}", CHECKOUT)
        _buildah("push", name, f"docker-archive:{archive}:{name}")
        _buildah("rmi", name)


def write_archive(archive: Path, name: str, layers: Sequence[Path], *, path: str, command: list[str]) -> None:
    digests = []
    with tarfile.open(archive, "w", copybufsize=1 << 20) as contents:
        for layer in layers:
            with layer.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
            contents.add(layer, f"{digests[-1]}.tar")
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Env": [f"PATH={path}"], "Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
            "history": [{"created": "2000-01-01T00:00:00Z"} for _ in digests],
        }
        manifest = {"Config": "config.json", "RepoTags": [name], "Layers": [f"{d}.tar" for d in digests]}
        for filename, document in {"config.json": config, "manifest.json": [manifest]}.items():
            data = json.dumps(document).encode()
            entry = tarfile.TarInfo(filename)
            entry.size = len(data)
            contents.addfile(entry, io.BytesIO(data))


def _buildah(*arguments: object, check: bool = True):
    storage = [f"--root={CACHE / 'buildah/images'}", f"--runroot={CACHE / 'buildah/run'}"]
    return run(*CONTAINED, "buildah", *storage, "--storage-driver=overlay", *arguments, check=check)
