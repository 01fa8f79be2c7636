"""Programs and wheels that come from the network. Each is fetched once, and then found in the cache."""

import os
import platform
import shutil
import sys
import sysconfig
import tomllib
from pathlib import Path

from tests.harness import CHECKOUT, UnavailableError
from tests.harness.cache import cached, lock
from tests.harness.commands import run

_KUBERNETES = os.environ.get("SLIPWAY_TEST_KUBERNETES", "1.34.3")
CONTROL_PLANE_PACKAGES = (f"kubernetes-server={_KUBERNETES}", "kubernetes-client=1.34.3", "etcd=3.4.16")
NODE_PACKAGES = ("kubernetes-node=1.34.3", "coredns=1.8.4", "cni-plugins=1.3.0", "runc=1.4.1")

# Each Debian package, and a program or file that shows that it is there.
DEBIAN_PACKAGES = {
    "buildah": "buildah",
    "busybox-static": "/usr/share/doc/busybox-static",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "iproute2": "ip",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
}


def install_conda_packages(*arguments: object) -> None:
    # In a child, because rattler starts threads, which would stay behind in the host's network.
    run(sys.executable, CHECKOUT / "scripts/conda_prefix.py", *arguments)


def control_plane_programs() -> Path:
    """A prefix whose bin/ has etcd, kubectl and the Kubernetes servers."""
    if sys.platform != "linux":
        raise UnavailableError("the Kubernetes servers run on Linux only")
    return _prefix("control-plane", CONTROL_PLANE_PACKAGES)


def node_programs() -> Path:
    """A prefix with the kubelet, kube-proxy, CoreDNS, runc and CNI plugins. Installs Debian's share too."""
    if sys.platform != "linux" or os.geteuid() != 0:
        raise UnavailableError("a Kubernetes node needs Linux and root")
    if run("unshare", "--mount", "--net", "true", check=False).returncode != 0:
        raise UnavailableError("a Kubernetes node needs the right to make namespaces, which root lacks here")
    install_debian_packages("a Kubernetes node", DEBIAN_PACKAGES)
    return _prefix("node", NODE_PACKAGES)


def shell_programs() -> Path:
    """A prefix whose bin/ has zsh and fish."""
    return _prefix("shells", ("zsh=5.9", "fish=4.6.0"))


def chromium_program() -> Path:
    """Debian's own. Playwright is never asked to download a browser."""
    install_debian_packages(
        "a browser test", {"chromium": "chromium", "fonts-dejavu-core": "/usr/share/doc/fonts-dejavu-core"}
    )
    return Path(shutil.which("chromium"))


def wheelhouse() -> Path:
    """A folder with wheels of all that building and running Slipway needs."""
    return _wheels()


def serving_wheelhouse() -> Path:
    """The same, with what the model server's image needs too."""
    return _wheels(*_project()["project"]["optional-dependencies"]["serve"])


def _project() -> dict:
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def _wheels(*more: str) -> Path:
    project = _project()
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"], "py-rattler", *more]
    constraints = CHECKOUT / "constraints.txt"
    return cached(
        "wheels",
        (wanted, constraints.read_text(), sys.version_info[:2], sysconfig.get_platform()),
        lambda folder: run(sys.executable, "-m", "pip", "wheel", "-w", folder, "-c", constraints, *wanted),
    )


def _prefix(name: str, packages: tuple[str, ...]) -> Path:
    return cached(
        name, (packages, platform.machine()), lambda folder: install_conda_packages(folder, *packages)
    )


def install_debian_packages(purpose: str, packages: dict[str, str]) -> None:
    # The lock comes first, so that nobody takes a package for present while another run is unpacking it.
    with lock("apt"):
        missing = [package for package, sign in packages.items() if not _is_present(sign)]
        if not missing:
            return
        if not shutil.which("apt-get") or os.geteuid() != 0:
            raise UnavailableError(f"{purpose} needs these Debian packages: {', '.join(missing)}")
        print(f"Installing {', '.join(missing)}", file=sys.stderr, flush=True)
        env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        # An unrelated source that is out of reach fails the update, and does no harm.
        run("apt-get", "update", env=env, check=False)
        run("apt-get", "install", "--yes", "--no-install-recommends", *missing, env=env)


def _is_present(program_or_path: str) -> bool:
    if program_or_path.startswith("/"):
        return Path(program_or_path).exists()
    return shutil.which(program_or_path) is not None
