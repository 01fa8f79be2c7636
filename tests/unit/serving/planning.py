"""Runs the serving planner, and plays the part of Kubernetes around it."""

from slipway.kube.objects import DEPLOYMENT
from tests.builders import model, running, service
from tests.unit.world import World

MAIN = "kserve-container"
CRASH = {"waiting": {"reason": "CrashLoopBackOff"}}
UNSCHEDULED = {
    "conditions": [
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU"}
    ]
}


def planned(manifest, *others, **settings):
    world = World(manifest, **settings)
    world.others = others
    world.step()
    return world


def template(manifest, *others, role="predictor"):
    world = planned(manifest, *others)
    assert world.children[DEPLOYMENT], world.message
    return world.children[DEPLOYMENT][f"model-{role}"]["spec"]["template"]


def server(manifest, *others):
    return template(manifest, *others)["spec"]["containers"][0]


def deployment_of(world):
    return world.children[DEPLOYMENT]["model-predictor"]


def roll_out(world, status, name="a", replica_set=None):
    """Plays the Deployment's controller and the kubelet for one pod of the newest template."""
    deployment = deployment_of(world)
    owner = {"kind": "ReplicaSet", "name": f"model-predictor-{replica_set or name}", "uid": name}
    metadata = {"name": name, "ownerReferences": [owner | {"controller": True}]}
    world.pods[name] = {"metadata": deployment["spec"]["template"]["metadata"] | metadata, "status": status}
    ready = sum(pod["status"] == running(MAIN) for pod in world.pods.values())
    deployment["status"] = {"replicas": len(world.pods), "updatedReplicas": 1, "availableReplicas": ready}
    deployment["status"]["conditions"] = [{"type": "Available", "status": str(ready > 0)}]
    world.settle()
    return world


def ready(manifest, *others, **settings):
    return roll_out(planned(manifest, *others, **settings), running(MAIN))


def serving(**options):
    return ready(service(model(storageUri="s3://a/b"), **options), ingress_domain="models.test")


def states(world):
    return {each["type"]: each["status"] for each in world.status["conditions"]}


def warnings_of(world):
    return world.status["slipway"].get("warnings", [])


def crashed(code, reason="Error"):
    last = {"terminated": {"exitCode": code, "reason": reason}}
    return {"phase": "Running", "containerStatuses": [{"name": MAIN, "state": CRASH, "lastState": last}]}
