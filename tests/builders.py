"""Job manifests and pod statuses, as small as a test needs them."""

from slipway.kinds import KINDS

# Derived from the product's own table, so that a new kind is tested without being listed here.
FRAMEWORKS = {name: kind.framework for name, kind in KINDS.items() if hasattr(kind, "framework")}


def role(replicas=1, policy=None, *, script=None, pod=None, metadata=None, **container):
    if script is not None:
        container["command"] = ["sh", "-c", script]
    template = {"spec": {"containers": [{"image": "image:1", **container}], **(pod or {})}}
    if metadata:
        template["metadata"] = metadata
    return {"replicas": replicas, "template": template} | ({"restartPolicy": policy} if policy else {})


def job(kind="PyTorchJob", name="job", *, spec=None, run_policy=None, annotations=None, **roles):
    framework = FRAMEWORKS[kind]
    for each in roles.values():
        each["template"]["spec"]["containers"][0].setdefault("name", framework.main_container)
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": kind,
        "metadata": {"name": name} | ({"annotations": annotations} if annotations else {}),
        "spec": {framework.roles_key: roles, **(spec or {})}
        | ({"runPolicy": run_policy} if run_policy else {}),
    }


def _status(phase, container, state, **extra):
    entry = {"name": container, "image": "image:1", "imageID": "", "ready": False, "restartCount": 0}
    return {"phase": phase, "containerStatuses": [entry | {"state": state} | extra]}


def running(container="pytorch", restarts=0):
    last = {"lastState": {"terminated": {"exitCode": 1}}} if restarts else {}
    status = _status("Running", container, {"running": {}}, restartCount=restarts, **last)
    return status | {"conditions": [{"type": "Ready", "status": "True"}]}


def exited(code, container="pytorch", at=None, reason="Error"):
    end = {"exitCode": code, "reason": reason} | ({"finishedAt": at.isoformat()} if at else {})
    return _status("Failed" if code else "Succeeded", container, {"terminated": end})


def waiting(reason, message, container="pytorch"):
    return _status("Pending", container, {"waiting": {"reason": reason, "message": message}})


def evicted():
    return {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."}


def env_of(pod, container=0):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][container].get("env", [])}


def conditions_of(status):
    return [(each["type"], each["status"]) for each in status.get("conditions", [])]
