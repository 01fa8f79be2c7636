"""PyTorch's workers, and the init container in which they wait."""

import json

import pytest

from tests.builders import job, role
from tests.harness import images
from tests.harness.waiting import eventually

LISTEN = "import socket; socket.create_server(('', 23456)).accept()"
CONNECT = (
    "import os, socket, time; time.sleep(2); socket.create_connection((os.environ['MASTER_ADDR'], 23456))"
)


@pytest.mark.parametrize(
    "worker_pod",
    [{}, pytest.param({"hostNetwork": True}, marks=pytest.mark.slow)],
    ids=["pod network", "host network"],
)
def test_a_worker_does_not_start_while_its_master_is_still_fetching_data(project, operator_image, worker_pod):
    fetch = {"name": "fetch", "image": operator_image, "command": ["sleep", "8"]}
    master = role(
        1, "Never", image=operator_image, command=["python", "-c", LISTEN], pod={"initContainers": [fetch]}
    )
    worker = role(1, "Never", image=operator_image, command=["python", "-c", CONNECT], pod=worker_pod)
    project.apply(job(Master=master, Worker=worker))
    assert project.outcome("job") == "Succeeded"


@pytest.mark.parametrize("services", ["per-replica", pytest.param("shared", marks=pytest.mark.slow)])
def test_busybox_will_do_for_the_init_container(project, node, tmp_path, services):
    image = "localhost/busybox:test"
    images.write_busybox_archive(tmp_path / "image.tar", image, ["sh", "expr", "nslookup", "sleep"])
    node.import_image(tmp_path / "image.tar")
    pod = {"terminationGracePeriodSeconds": 0}
    idle = role(image=image, command=["sleep", "600"], pod=pod)
    manifest = json.dumps(job(Master=idle, Worker=idle, annotations={"slipway.dev/services": services}))

    # The installed operator has another image, so these are made by hand.
    flags = ["-o", "json", f"--pytorch-init-container-image={image}"]
    *before, master, worker = json.loads(project.slipway("render", "-", *flags, input=manifest).stdout)[
        "items"
    ]
    for each in (*before, master, worker):
        del each["metadata"]["ownerReferences"]
    project.apply(*before, worker)
    eventually(
        lambda: (
            "waiting for" in project.kubectl("logs", "job-worker-0", "-c", "init-pytorch", check=False).stdout
        ),
        60,
    )
    project.apply(master)
    project.kubectl("wait", "--for=condition=Ready", "pod/job-worker-0", "--timeout=90s")
