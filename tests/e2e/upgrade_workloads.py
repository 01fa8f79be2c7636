"""What runs while Slipway is upgraded. The last release must accept all of it."""

import yaml

from tests.builders import job, replicated, role, train_job, training_runtime
from tests.harness import CHECKOUT
from tests.harness.last_release import IMAGE
from tests.harness.services import model, service

# Replicas are busy until a Service of this name exists.
SIGNAL = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "finish"},
    "spec": {"ports": [{"port": 80}]},
}
UNTIL_SIGNAL = "trap 'exit 143' TERM; until getent hosts finish; do sleep 1; done"
SMALL = {"requests": {"cpu": "10m", "memory": "32Mi"}}


def _busy(replicas: int = 1, policy: str = "Never", script: str = UNTIL_SIGNAL) -> dict:
    return role(replicas, policy, script=script, image=IMAGE, pod={"terminationGracePeriodSeconds": 2})


def _open_mpi(name: str, version: str) -> dict:
    """Its launcher first reaches the workers after the upgrade, with the keys or rights from before it."""
    manifest = yaml.safe_load((CHECKOUT / "examples/mpi-pi.yaml").read_text())
    roles = manifest["spec"]["mpiReplicaSpecs"]
    (launcher,) = roles["Launcher"]["template"]["spec"]["containers"]
    launcher["command"] = ["sh", "-c", f'{UNTIL_SIGNAL}; exec "$@"', "sh", *launcher["command"]]
    roles["Worker"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    if version == "v1":
        (worker,) = roles["Worker"]["template"]["spec"]["containers"]
        del worker["command"], worker["readinessProbe"]
    return manifest | {"apiVersion": f"kubeflow.org/{version}", "metadata": {"name": name}}


def running_jobs() -> list[dict]:
    gang = {"slipway.dev/restart": "gang"}
    fails_once = f'[ "$SLIPWAY_ATTEMPT" != 0 ] || exit 1; {UNTIL_SIGNAL}'
    return [
        job("PyTorchJob", "torch", Master=_busy(), Worker=_busy(policy="OnFailure")),
        job(
            "PyTorchJob",
            "gang",
            annotations=gang,
            run_policy={"backoffLimit": 1},
            Worker=_busy(2, "OnFailure", fails_once),
        ),
        job("TFJob", "tensorflow", PS=_busy(), Worker=_busy()),
        job("XGBoostJob", "xgboost", Master=_busy()),
        job("JAXJob", "jax", Worker=_busy()),
        job("PaddleJob", "paddle", Worker=_busy()),
        _open_mpi("over-ssh", "v2beta1"),
        _open_mpi("over-exec", "v1"),
        train_job("torch-distributed", name="built-in", image=IMAGE, command=["sh", "-c", UNTIL_SIGNAL]),
        train_job(name="staged", numNodes=2),
    ]


def other_objects() -> list[dict]:
    after_data = {"dependsOn": [{"name": "dataset-initializer", "status": "Complete"}]}
    return [
        training_runtime(
            replicated("dataset-initializer", "dataset-initializer", script="true", image=IMAGE),
            replicated(script=UNTIL_SIGNAL, image=IMAGE, job=after_data),
        ),
        job("PyTorchJob", "suspended", run_policy={"suspend": True}, Master=_busy(), Worker=_busy()),
        # The last release leaves the second of these running for ever.
        job("TFJob", "failed", Chief=_busy(script="sleep 3; exit 3"), Worker=_busy()),
    ]


def chat_service(name: str, **predictor: object) -> dict:
    """On the built-in runtime, whose image and pod both change with the release.

    The stand-in server is what it fetches as its model.
    """
    probe = {"httpGet": {"path": "/healthy", "port": 8080}, "timeoutSeconds": 30}
    fields = {
        "runtime": "slipway-transformers",
        "storage": {"key": "bucket", "path": "chat"},
        "command": ["python", "/mnt/models/stand_in.py", f"--version={name}", "--journal=/dev/null"],
        "resources": SMALL,
        **dict.fromkeys(("startupProbe", "readinessProbe", "livenessProbe"), probe),
    }
    return service(name, predictor=model("huggingface", **fields) | predictor)
