"""Job manifests and pod statuses, as small as a test needs them."""

import io
import json
import tarfile

from slipway.registry.kinds import KINDS
from slipway.training.trainjob.catalog import replicated_job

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
        each["template"]["spec"]["containers"][0].setdefault("name", framework.main_container or "mpi")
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
    target = {"type": "DisruptionTarget", "status": "True"}
    return {
        "phase": "Failed",
        "reason": "Evicted",
        "message": "The node was low on memory.",
        "conditions": [target],
    }


def env_of(pod, container=0):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][container].get("env", [])}


def conditions_of(status):
    return [(each["type"], each["status"]) for each in status.get("conditions", [])]


def service(model=None, *, name="model", annotations=None, labels=None, spec=None, **predictor):
    metadata = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    predictor = ({"model": model} if model else {}) | predictor
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": metadata,
        "spec": {"predictor": predictor, **(spec or {})},
    }


def model(name="sklearn", version=None, **fields):
    return {"modelFormat": {"name": name} | ({"version": version} if version else {}), **fields}


def runtime(
    name="mine",
    formats=({"name": "sklearn", "autoSelect": True},),
    *,
    kind="ServingRuntime",
    container=None,
    **spec,
):
    containers = [{"name": "kserve-container", "image": f"{name}:1", **(container or {})}]
    spec = {"supportedModelFormats": list(formats), "containers": containers, **spec}
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def secret(name, *keys, annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": dict.fromkeys(keys, "hunter2"),
    }


def condition_of(status, kind):
    return next((each for each in status.get("conditions", []) if each["type"] == kind), {})


def runtime_template(wrapped):
    metadata = {"name": f"{wrapped['metadata']['name']}-template"}
    return json.dumps(
        {
            "apiVersion": "template.openshift.io/v1",
            "kind": "Template",
            "metadata": metadata,
            "objects": [wrapped],
        }
    )


def tarball(files):
    """As a git host makes one: gzipped, with everything in one top folder."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"top-1a2b/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def smallest(kind, only, **options):
    """A job of one role: workers, unless the kind cannot do without another."""
    return job(kind, **{{"XGBoostJob": "Master", "MPIJob": "Launcher"}.get(kind, "Worker"): only}, **options)


def mpi_job(version, workers=2, *, launcher=None, worker=None, **options):
    roles = {"Launcher": launcher or role(command=["mpirun"]), "Worker": worker or role(workers)}
    return job("MPIJob", **roles, **options) | {"apiVersion": f"kubeflow.org/{version}"}


def replicated(name="node", step="trainer", *, script=None, batch=None, pod=None, job=None, **container):
    container |= {"command": ["sh", "-c", script]} if script else {}
    made = replicated_job(name, step, {"image": "image:1", **container}, pod, **(job or {}))
    made["template"]["spec"] |= batch or {}
    return made


def training_runtime(*jobs, policy=None, name="mine", spec=None, **job_set):
    template = {"spec": {"replicatedJobs": list(jobs) or [replicated()], **job_set}}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainingRuntime",
        "metadata": {"name": name},
        "spec": {"mlPolicy": policy or {"torch": {}}, "template": template, **(spec or {})},
    }


def train_job(runtime="mine", *, name="job", annotations=None, spec=None, **trainer):
    reference = {"name": runtime} | ({"kind": "TrainingRuntime"} if runtime == "mine" else {})
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": {"name": name} | ({"annotations": annotations} if annotations else {}),
        "spec": {"runtimeRef": reference, **({"trainer": trainer} if trainer else {}), **(spec or {})},
    }


def runtime_patch(job="node", metadata=None, manager="example.com/team", **pod):
    template = {"spec": pod} | ({"metadata": metadata} if metadata else {})
    jobs = [{"name": job, "template": {"spec": {"template": template}}}]
    return {"manager": manager, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
