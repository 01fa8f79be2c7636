"""Container images, made with no registry and no Docker. Each is an archive that `docker load` would take."""

import hashlib
import io
import json
import os
import platform
import secrets
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

import slipway
from tests.harness import CHECKOUT, downloads
from tests.harness.cache import CACHE, cached, lock
from tests.harness.commands import run

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), "")
PAUSE = "localhost/pause:test"
# The name that the examples use. On the test node it is a second name for the model server's image, which has
# the CPU build of the same release.
PYTORCH = "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime"
TRANSFORMERS = f"slipway-transformers:{slipway.__version__}"

# Bookworm's Python is 3.11, as in .venv, so the wheelhouse serves both.
DEBIAN = ("--variant=apt", "--include=python3,python3-venv,python-is-python3", "bookworm")
MPI_PACKAGES = "openmpi-bin,openssh-server,python3-mpi4py,python-is-python3"
DEBIAN_PATH = "/usr/local/bin:/usr/bin:/bin"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
RATTLER_CACHE = CACHE.parent / "rattler/cache"

# Whatever a tool mounts or starts in here goes when the tool does.
CONTAINED = ("unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")


def debian_layer() -> Path:
    """A root file system with Python, in place of a stock base image."""
    return _debian("debian", DEBIAN)


def _debian(name: str, arguments: Sequence[str]) -> Path:
    def fill(folder: Path) -> None:
        keyring = f"--keyring={downloads.DEBIAN_PACKAGES['debian-archive-keyring']}"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            env = os.environ | {"TMPDIR": scratch}
            run(*CONTAINED, "mmdebstrap", keyring, *arguments, folder / "layer.tar", env=env)

    return cached(name, arguments, fill) / "layer.tar"


def build_pytorch_stage() -> None:
    """This stage and the next need the network, unless they are cached."""
    _build("pytorch", "localhost/pytorch-stage", downloads.serving_wheelhouse())


def build_kubectl_stage() -> None:
    _build("kubectl", "localhost/kubectl-stage", downloads.wheelhouse())


def mpi_layer() -> Path:
    """Debian with Open MPI, its Python binding and an SSH server."""
    return _debian("mpi", ("--variant=apt", f"--include={MPI_PACKAGES}", "bookworm"))


def write_pause_archive(archive: Path) -> None:
    """The image that holds each pod's namespaces open."""
    layer = archive.with_suffix(".layer")
    with tarfile.open(layer, "w", dereference=True) as contents:
        contents.add(shutil.which("busybox"), "bin/sleep")
    write_archive(archive, PAUSE, [layer], path="/bin", command=["sleep", "2147483647"])


def write_busybox_archive(archive: Path, name: str, programs: Sequence[str]) -> None:
    layer = archive.with_suffix(".layer")
    with tarfile.open(layer, "w", dereference=True) as contents:
        for program in programs:
            contents.add(shutil.which("busybox"), f"bin/{program}")
    write_archive(archive, name, [layer], path="/bin", command=["sh"])


def write_model_archive(archive: Path, name: str, folder: Path) -> None:
    """A model in /models, and the few programs that an `oci://` source is expected to have."""
    layer = archive.with_suffix(".layer")
    with tarfile.open(layer, "w", dereference=True) as contents:
        contents.add(folder, "models")
        for program in ("sh", "ln", "ls", "sleep"):
            contents.add(shutil.which("busybox"), f"bin/{program}")
    write_archive(archive, name, [layer], path="/bin", command=["sh"])


def build_operator_archive(archive: Path, name: str) -> None:
    """Builds the Containerfile from the present source. Needs no network after `build_kubectl_stage`."""
    _build_archive(archive, name, "dependencies", "operator", downloads.wheelhouse())


def build_operator_archive_of(source: Path, wheels: Path, archive: Path, name: str) -> None:
    """Builds the Containerfile of another source tree. Needs the network."""
    _build("kubectl", "localhost/other-kubectl-stage", wheels, source)
    _build_archive(archive, name, "dependencies", "operator", wheels, source)


def build_transformers_archive(archive: Path) -> None:
    """Likewise the model server. Needs no network after `build_pytorch_stage`."""
    wheels = downloads.serving_wheelhouse()
    _build_archive(archive, TRANSFORMERS, "transformers-dependencies", "transformers", wheels)


def _build_archive(
    archive: Path, name: str, dependencies: str, target: str, wheels: Path, source: Path = CHECKOUT
) -> None:
    # The tag keeps this stage's layers in buildah's cache when the finished image is removed.
    _build(dependencies, f"localhost/{wheels.name}", wheels, source)
    built = f"localhost/{target}:{secrets.token_hex(4)}"
    _build(target, built, wheels, source)
    with lock("buildah"):
        _buildah("push", built, f"docker-archive:{archive}:{name}")
        _buildah("rmi", built)


def _build(target: str, tag: str, wheels: Path, source: Path = CHECKOUT) -> None:
    base = debian_layer()
    base_name = f"localhost/{base.parent.name}"
    with lock("buildah"), tempfile.TemporaryDirectory() as scratch:
        if _buildah("inspect", "--type=image", base_name, check=False).returncode != 0:
            write_archive(Path(scratch, "base.tar"), base_name, [base], path=DEBIAN_PATH, command=["python"])
            _buildah("pull", f"docker-archive:{scratch}/base.tar")
        Path(scratch, "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        mounts = [f"{wheels}:/wheels:ro", f"{scratch}/pip.conf:/etc/pip.conf:ro"]
        if target in ("pytorch", "kubectl"):
            # `make env` has downloaded the same packages, perhaps through a proxy that the host trusts.
            RATTLER_CACHE.mkdir(parents=True, exist_ok=True)
            mounts += [f"{RATTLER_CACHE}:/rattler", f"{CERTIFICATES}:{CERTIFICATES}:ro"]
        _buildah(
            *("build", "--layers", "--isolation=chroot", "--pull-never"),
            f"--build-arg=BASE={base_name}",
            "--build-arg=RATTLER_CACHE_DIR=/rattler",
            *(f"--volume={mount}" for mount in mounts),
            f"--file={source / 'Containerfile'}",
            f"--target={target}",
            f"--tag={tag}",
            source,
        )


def write_archive(
    archive: Path,
    name: str,
    layers: Sequence[Path],
    *,
    path: str,
    command: list[str],
    architecture: str = ARCHITECTURE,
    **settings: object,
) -> None:
    """`settings` are further fields of the image's configuration, such as Entrypoint and User."""
    digests = []
    with tarfile.open(archive, "w", copybufsize=1 << 20) as contents:
        for layer in layers:
            with layer.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
            contents.add(layer, f"{digests[-1]}.tar")
        config = {
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": [f"PATH={path}"], "Cmd": command, **settings},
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
