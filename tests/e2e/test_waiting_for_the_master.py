"""PyTorch's workers, and the init container in which they wait."""

import pytest

from tests.builders import job, role

LISTEN = "import socket; socket.create_server(('', 23456)).accept()"
CONNECT = (
    "import os, socket, time; time.sleep(2); socket.create_connection((os.environ['MASTER_ADDR'], 23456))"
)


@pytest.mark.parametrize("worker_pod", [{}, {"hostNetwork": True}], ids=["pod network", "host network"])
def test_a_worker_does_not_start_while_its_master_is_still_fetching_data(project, operator_image, worker_pod):
    fetch = {"name": "fetch", "image": operator_image, "command": ["sleep", "8"]}
    master = role(
        1, "Never", image=operator_image, command=["python", "-c", LISTEN], pod={"initContainers": [fetch]}
    )
    worker = role(1, "Never", image=operator_image, command=["python", "-c", CONNECT], pod=worker_pod)
    project.apply(job(Master=master, Worker=worker))
    assert project.outcome("job") == "Succeeded"
