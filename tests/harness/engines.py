"""Real container engines, on a machine of namespaces that has no route out and leaves nothing behind."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tests.harness import CHECKOUT, UnavailableError, cgroups, downloads, isolation
from tests.harness.commands import run
from tests.harness.daemons import Daemons
from tests.harness.debian import unpacked_package
from tests.harness.engine_machine_init import DOCKER_GROUP, PERSON

# Each Debian package, and a program or file that shows that it is there.
PODMAN_PACKAGES = {
    "aardvark-dns": "/usr/lib/podman/aardvark-dns",
    "busybox-static": "/usr/share/doc/busybox-static",
    "catatonit": "catatonit",
    "containerd": "containerd",
    "iproute2": "ip",
    "iptables": "iptables",
    "netavark": "/usr/lib/podman/netavark",
    "podman": "podman",
    "runc": "runc",
    "slirp4netns": "slirp4netns",
    "uidmap": "newuidmap",
}


def install_podman() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise UnavailableError("a machine with container engines needs Linux and root")
    if run("unshare", "--mount", "--net", "true", check=False).returncode != 0:
        raise UnavailableError("container engines need the right to make namespaces, which root lacks here")
    downloads.install_debian_packages("podman", PODMAN_PACKAGES)


def docker_folders() -> list[Path]:
    """Where Debian's Docker has its programs. It is unpacked, so that an installed one is left alone."""
    docker = unpacked_package("docker.io")
    return [docker / "usr/bin", docker / "usr/sbin", unpacked_package("tini") / "usr/bin"]


@dataclass(frozen=True)
class EngineUser:
    """Someone on that machine, with one engine. Whatever they run is run there."""

    engine: str
    uid: int
    # Enters the machine, as this user.
    prefix: Sequence[str]
    variables: dict[str, str]
    home: Path

    def command(self, words: Sequence[object], cwd: Path | None, **variables: str) -> list[str]:
        settings = [f"{name}={value}" for name, value in (self.variables | variables).items()]
        return [*self.prefix, "env", "-i", f"--chdir={cwd or self.home}", *settings, *map(str, words)]

    def run(
        self, *words: object, cwd: Path | None = None, env: dict[str, str] | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        return run(*self.command(words, cwd, **(env or {})), **({"timeout": 300} | options))

    def start(self, *words: object, cwd: Path | None = None, **options: Any) -> subprocess.Popen[str]:
        """Its output and errors are one stream. Signal it with `send_signal`."""
        command = self.command(words, cwd)
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def load(self, archive: Path) -> None:
        self.run(self.engine, "load", "--input", archive)

    def leftovers(self) -> list[str]:
        """The names of all containers, volumes, and networks but the engine's own."""
        containers = self.run(self.engine, "ps", "--all", "--format={{.Names}}").stdout.split()
        volumes = self.run(self.engine, "volume", "ls", "--quiet").stdout.split()
        networks = self.run(self.engine, "network", "ls", "--format={{.Name}}").stdout.split()
        return [*containers, *volumes, *(set(networks) - {"podman", "bridge", "host", "none"})]


def send_signal(process: subprocess.Popen[str], number: signal.Signals) -> None:
    """Signal the program that `EngineUser.start` started, which is a child of `nsenter`."""
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), number)


class EngineMachine:
    """It has podman for root and for a person without root, and Docker for that person."""

    def __enter__(self) -> Self:
        self._daemons = Daemons()
        self.folder = self._daemons.folder
        try:
            self.folder.chmod(0o755)
            for cgroup in cgroups.paths(self.folder.name):
                self._daemons.remove_cgroup_at_exit(cgroup)
            program = (sys.executable, "-m", "tests.harness.engine_machine_init", self.folder)
            self._daemons.start("machine", *program, env=os.environ | {"PYTHONPATH": str(CHECKOUT)})
            self._daemons.wait_until((self.folder / "ready").exists, "the machine")
            self._pid = int((self.folder / "pid").read_text())
            self._configure_podman()
        except BaseException:
            self._daemons.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    def inside(self, function: Callable[[], Any]) -> Any:
        """Call the function on the machine's network."""

        def enter_and_call() -> Any:
            with Path(f"/proc/{self._pid}/ns/net").open() as network:
                if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), isolation.CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), "cannot enter the machine's network")
            return function()

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(enter_and_call).result()

    def podman(self) -> EngineUser:
        storage = self.folder / "storage.conf"
        storage.write_text(
            '[storage]\ndriver = "overlay"\nrunroot = "/run/podman-storage"\n'
            f'graphroot = "{self.folder}/podman"\n'
        )
        return self._user("podman", 0, CONTAINERS_STORAGE_CONF=str(storage))

    def rootless_podman(self) -> EngineUser:
        runtime = f"/run/user/{PERSON}"
        self._user("podman", 0).run("install", "-d", "-m", "700", "-o", PERSON, "-g", PERSON, runtime)
        return self._user("podman", PERSON, XDG_RUNTIME_DIR=runtime)

    def docker(self) -> EngineUser:
        """Starts the engine. Its socket is in the machine's own /run."""
        root = self._user("docker", 0)
        # The cache may be in a home folder that is closed to other users.
        programs = self.folder / "docker-programs"
        programs.mkdir()
        for folder in docker_folders():
            run("cp", "--no-dereference", *folder.iterdir(), programs)
        path = f"{programs}:{root.variables['PATH']}"
        (self.folder / "docker.json").write_text(json.dumps({"data-root": str(self.folder / "docker")}))
        daemon = ["dockerd", f"--config-file={self.folder}/docker.json"]
        self._daemons.start("dockerd", *root.command(daemon, None, PATH=path))
        person = self._user("docker", PERSON, PATH=path)
        self._daemons.wait_until(lambda: not person.run("docker", "ps", check=False).returncode, "Docker")
        return person

    def _user(self, engine: str, uid: int, **variables: str) -> EngineUser:
        home = self.folder / ("person" if uid else "root")
        home.mkdir(exist_ok=True)
        os.chown(home, uid, uid)
        prefix = ["nsenter", f"--target={self._pid}", "--net", "--mount", "--pid", "--uts", "--cgroup"]
        if uid:
            prefix += ["setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={DOCKER_GROUP}"]
        passed_on = (*isolation.QUIET, "PYTHONPATH", "LANG")
        defaults = {name: os.environ[name] for name in passed_on if name in os.environ} | {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "SLIPWAY_ENGINE": engine,
            "CONTAINERS_CONF": str(self.folder / "containers.conf"),
        }
        return EngineUser(engine, uid, prefix, defaults | variables, home)

    def _configure_podman(self) -> None:
        # podman's default limits may lie above the hard ones, and crun refuses a mix of cgroup versions.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        processes = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        (self.folder / "containers.conf").write_text(
            f'[containers]\ndefault_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]\n'
            '[network]\nnetwork_backend = "netavark"\n'
            '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        )
