"""Makes a kind cluster, builds the image of the current folder, loads it there and installs Slipway.

The cluster has a kubeconfig of its own, and no other is read or written.
"""

import argparse
import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slipway.client.client import ApiError, connect
from slipway.client.credentials import Login

CLUSTER = "slipway"
CONTEXT = f"kind-{CLUSTER}"
# Docker and podman put a name with no host in different registries, but agree on this one.
REPOSITORY = "localhost/slipway"
# For jobs. The installation names each image by its ID, so that a new build replaces the operator's pod.
STEADY_TAG = "kind"
PROVIDER_VARIABLE = "KIND_EXPERIMENTAL_PROVIDER"
ENGINES = ("docker", "podman")
START_SECONDS = 300


def run(*command: object, **options) -> None:
    words = [str(word) for word in command]
    print(f"+ {shlex.join(words)}", file=sys.stderr, flush=True)
    subprocess.run(words, check=True, **options)


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def choose_engine() -> str:
    """The first that answers. Docker's client is often installed where its daemon does not run."""
    chosen = os.environ.get(PROVIDER_VARIABLE)
    if chosen and chosen not in ENGINES:
        sys.exit(f"error: {PROVIDER_VARIABLE} is {chosen!r}; set it to docker or podman")
    candidates = [chosen] if chosen else ENGINES
    for engine in candidates:
        if shutil.which(engine) and succeeds(engine, "info"):
            # Some systems install podman under Docker's name too.
            return "podman" if output_of(engine, "--version").startswith("podman") else engine
    tried = " or ".join(f"`{engine} info`" for engine in candidates)
    sys.exit(f"error: kind needs a container engine that you may use; see that {tried} works")


def start_cluster(engine: str, kubeconfig: Path) -> None:
    which = [f"--name={CLUSTER}", f"--kubeconfig={kubeconfig}"]
    nodes = output_of("kind", "get", "nodes", f"--name={CLUSTER}").split()
    if nodes:
        # A restart of the machine leaves them stopped.
        run(engine, "start", *nodes)
        run("kind", "export", "kubeconfig", *which)
    else:
        run("kind", "create", "cluster", *which, f"--wait={START_SECONDS}s")
    deadline = time.monotonic() + START_SECONDS
    while not asyncio.run(is_ready(kubeconfig)):
        if time.monotonic() > deadline:
            sys.exit("error: the cluster does not answer; to start afresh, run `make kind-delete`")
        time.sleep(1)


async def is_ready(kubeconfig: Path) -> bool:
    try:
        async with connect(Login(str(kubeconfig), CONTEXT)) as client, client.open("GET", "/readyz"):
            return True
    except ApiError:
        return False


def build_and_load(engine: str, target: str, repository: str, scratch: Path) -> str:
    """Return the image's name."""
    steady_name = f"{repository}:{STEADY_TAG}"
    run(engine, "build", "--file=Containerfile", f"--target={target}", f"--tag={steady_name}", ".")
    image_id = output_of(engine, "image", "inspect", "--format={{.Id}}", steady_name)
    name = f"{repository}:{image_id.removeprefix('sha256:')[:12]}"
    run(engine, "tag", steady_name, name)
    # `kind load docker-image` calls Docker even when the nodes run in podman.
    archive = scratch / "image.tar"
    with archive.open("wb") as file:
        run(engine, "save", steady_name, name, stdout=file)
    # The second name would keep this build on the disk after the next one.
    run(engine, "rmi", name)
    run("kind", "load", "image-archive", f"--name={CLUSTER}", archive)
    return name


def install(engine: str, kubeconfig: Path, model_server: bool) -> None:
    # Beside the kubeconfig, since /tmp may be in memory and an image has gigabytes.
    with tempfile.TemporaryDirectory(dir=kubeconfig.parent) as folder:
        scratch = Path(folder)
        image = build_and_load(engine, "operator", REPOSITORY, scratch)
        runtime_images = {}
        if model_server:
            server_image = build_and_load(engine, "transformers", f"{REPOSITORY}-transformers", scratch)
            runtime_images["slipway-transformers-image"] = server_image
        values = scratch / "values.json"
        values.write_text(json.dumps({"runtimeImages": runtime_images}))
        cluster = [f"--kubeconfig={kubeconfig}", f"--context={CONTEXT}"]
        run("slipway", "install", *cluster, f"--image={image}", f"--values={values}")


def main(kubeconfig: Path, model_server: bool, delete: bool) -> None:
    kubeconfig = kubeconfig.resolve()
    kubeconfig.parent.mkdir(parents=True, exist_ok=True)
    engine = choose_engine()
    os.environ.update({PROVIDER_VARIABLE: engine, "KUBECONFIG": str(kubeconfig)})
    if delete:
        run("kind", "delete", "cluster", f"--name={CLUSTER}", f"--kubeconfig={kubeconfig}")
        return
    start_cluster(engine, kubeconfig)
    install(engine, kubeconfig, model_server)
    programs = shlex.quote(str(Path(shutil.which("kind")).parent))
    print("\nTo use the cluster in this terminal:\n")
    print(f'  export PATH={programs}:"$PATH" KUBECONFIG={shlex.quote(str(kubeconfig))}')


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kubeconfig", type=Path, help="where to keep the cluster's kubeconfig")
    parser.add_argument("--model-server", action="store_true", help="build the model server's image too")
    parser.add_argument("--delete", action="store_true", help="delete the cluster, with all that is in it")
    try:
        main(**vars(parser.parse_args()))
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: `{shlex.join(error.cmd)}` failed; it is safe to run this again")
