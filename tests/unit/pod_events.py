"""Plays the kubelet and the controllers that report events about pods and claims."""

from tests.builders import waiting

NO_CONFIG_MAP = ("FailedMount", 'MountVolume.SetUp failed for volume "code" : configmap "code" not found')
SCHEDULED = waiting("ContainerCreating", "") | {"conditions": [{"type": "PodScheduled", "status": "True"}]}


def report(world, name, *events, kind="Pod", container=""):
    """Each of `events` is a reason and a message."""
    uid = world.pods[name]["metadata"].get("uid", "") if kind == "Pod" else name
    subject = {"kind": kind, "name": name, "uid": uid, "fieldPath": f"spec.containers{{{container}}}"}
    for reason, message in events:
        serial = str(len(world.others))
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": serial, "resourceVersion": serial},
            "involvedObject": subject,
            "reason": reason,
            "message": message,
            "lastTimestamp": world.now.isoformat(),
        }
        world.others = [*world.others, event]
    return world
