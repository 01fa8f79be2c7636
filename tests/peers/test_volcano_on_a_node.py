"""Volcano places real PyTorch gangs on a real node, with the operator in a pod."""

import json
import sys

import pytest

from slipway.kube.quantities import parse_quantity
from tests.builders import job, role
from tests.e2e.project import Project
from tests.harness.gang_schedulers import Volcano
from tests.harness.installation import slipway, wait_for_operator
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

PROGRAM = """
import os, time, torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("sum", total.item(), flush=True)
while os.environ["GATE"] and not os.path.exists(os.environ["GATE"]):
    time.sleep(0.2)
if os.environ["GATE"] and os.environ["SLIPWAY_ATTEMPT"] == "0" and dist.get_rank() == 1:
    raise RuntimeError("a passing fault")
dist.barrier()
"""


@pytest.fixture
def spare_node():
    with Volcano() as volcano, NodeCluster() as node:
        volcano.start(node)
        yield node


def test_a_gang_restarts_beside_a_rival_and_both_finish_in_turn(spare_node, tmp_path):
    image = spare_node.import_operator_image()
    values = tmp_path / "values.json"
    values.write_text(json.dumps({"extraArgs": ["--gang-scheduler-name=volcano"]}))
    slipway(spare_node, "install", "--no-wait", f"--image={image}", "--values", values)
    wait_for_operator(spare_node)
    project = Project(spare_node, "default")
    (node,) = spare_node.get("nodes")["items"]
    # Three pods fit, so half of a second gang would.
    memory = int(parse_quantity(node["status"]["allocatable"]["memory"]) * 3 / 10 / 2**20)
    folders = {"environment": sys.prefix, "gate": str(tmp_path)}

    def gang(name, gate=""):
        replica = role(
            image=image,
            command=[sys.executable, "-c", PROGRAM],
            env=[{"name": "GATE", "value": gate}],
            resources={"requests": {"memory": f"{memory}Mi"}},
            securityContext={"runAsUser": 0},
            volumeMounts=[
                {"name": key, "mountPath": path, "readOnly": True} for key, path in folders.items()
            ],
            pod={"volumes": [{"name": key, "hostPath": {"path": path}} for key, path in folders.items()]},
        )
        return job(name=name, annotations={"slipway.dev/restart": "gang"}, Master=replica, Worker=replica)

    def has_summed(name):
        return "sum 3" in project.kubectl("logs", f"{name}-worker-0", check=False).stdout

    project.apply(gang("first", gate=str(tmp_path / "open")))
    eventually(lambda: has_summed("first"), 300, interval=1)
    project.apply(gang("second"))
    eventually(lambda: "memory" in project.slipway("why", "second", check=False).stdout, 60, interval=1)
    assert project.pods("second") == {}

    (tmp_path / "open").touch()
    runs = []
    for name in ("first", "second"):
        assert project.outcome(name) == "Succeeded"
        assert has_summed(name)
        master = project.pods(name)[f"{name}-master-0"]
        assert master["spec"]["schedulerName"] == "volcano"
        end = master["status"]["containerStatuses"][0]["state"]["terminated"]
        runs.append((end["startedAt"], end["finishedAt"]))
    earlier, later = sorted(runs)
    assert earlier[1] <= later[0]
    assert "a passing fault" in project.slipway("why", "first", check=False).stdout
