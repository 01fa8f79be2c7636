"""The operator's reading of a failed job's logs, when the kubelet does not answer."""

import json
import socket

import pytest

from tests.builders import exited, job, role, running

ERROR = "ValueError: bad batch"


@pytest.fixture
def silent_node(team):
    """A node whose kubelet takes connections, and never says a word."""
    with socket.create_server(("127.0.0.1", 0), backlog=256) as kubelet:
        name = f"silent-{team.namespace}"
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.getsockname()[1]}},
        }
        team.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        team.patch(f"node/{name}", {"status": status}, "--subresource=status")
        yield name, kubelet
        team.kubectl("delete", f"node/{name}")


def connections_to(kubelet):
    kubelet.setblocking(False)
    count = 0
    while True:
        try:
            kubelet.accept()[0].close()
        except BlockingIOError:
            return count
        count += 1


def test_a_large_job_on_a_silent_node_fails_with_its_termination_message(team, operator, silent_node):
    node, kubelet = silent_node
    team.apply(job(Worker=role(40, "Never", pod={"nodeName": node})))
    team.pods(40)
    team.kubectl(
        "patch",
        "pods",
        *team.all("pods"),
        "--subresource=status",
        "--type=merge",
        "-p",
        json.dumps({"status": running()}),
    )
    team.reaches("Running")
    failed = exited(1)
    traceback = f'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n{ERROR}\n'
    failed["containerStatuses"][0]["state"]["terminated"]["message"] = traceback
    team.report(failed, "job-worker-7")
    status = team.reaches("Failed")
    assert ERROR in status["slipway"]["message"]
    failure = status["slipway"]["firstFailure"]
    assert (failure["replica"], failure["error"]) == ("job-worker-7", ERROR)
    # Its peers may have failed before it, unreported.
    assert failure["candidates"]
    assert 1 <= connections_to(kubelet) <= 24 + 1
