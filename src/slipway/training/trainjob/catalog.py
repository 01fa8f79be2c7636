"""The built-in ClusterTrainingRuntimes, under the names that Kubeflow's SDK and manuals use."""

from collections.abc import Mapping

from slipway.api.trainer import (
    CLUSTER_TRAINING_RUNTIME,
    DATASET,
    FRAMEWORK_LABEL,
    MODEL,
    NODE,
    STEP_LABEL,
    TRAINER,
)
from slipway.kube.objects import Json
from slipway.kube.pod_security import restricted
from slipway.training.trainjob.layout import LAUNCHER
from slipway.training.trainjob.policies import initializer_command

_LLAMA_TOKENIZER = ("tokenizer.path=/workspace/model/original/tokenizer.model",)
# By the end of the runtime's name: the model, torchtune's name for it, and where its tokenizer lies.
_TUNED = {
    "llama3.2-1b": ("meta-llama/Llama-3.2-1B-Instruct", "llama3_2/1B", _LLAMA_TOKENIZER),
    "llama3.2-3b": ("meta-llama/Llama-3.2-3B-Instruct", "llama3_2/3B", _LLAMA_TOKENIZER),
    "qwen2.5-1.5b": (
        "Qwen/Qwen2.5-1.5B-Instruct",
        "qwen2_5/1.5B",
        ("tokenizer.path=/workspace/model/vocab.json", "tokenizer.merges_file=/workspace/model/merges.txt"),
    ),
}
_WORKSPACE = [{"name": "initializer", "mountPath": "/workspace"}]
_FETCHER_RESOURCES = {"requests": {"cpu": "100m", "memory": "100Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
_MPI_HOME = "/home/mpiuser"
_MPI_USER = 1000
_OWN_USER = 65532


def training_runtimes(images: Mapping[str, str], own_image: str) -> list[Json]:
    """The manifests of all built-in runtimes. `images` is by the keys of params.env."""

    def image(framework: str) -> str:
        return images[f"trainer-{framework}-image"]

    return [
        *(_distributed(name, image(name)) for name in ("torch", "jax", "xgboost")),
        *(_over_mpi(name, image(name)) for name in ("deepspeed", "mlx")),
        *(_torchtune(name, image("torchtune"), own_image) for name in _TUNED),
    ]


def replicated_job(name: str, step: str, container: Json, pod: Json | None = None, **job: object) -> Json:
    """One entry of `replicatedJobs`, with a single container. `pod` and `job` are further fields."""
    main = {"name": step if step in (DATASET, MODEL) else NODE, **container}
    template = {"spec": {"template": {"spec": {"containers": [main], **(pod or {})}}}}
    return {
        "name": name,
        **job,
        "template": ({"metadata": {"labels": {STEP_LABEL: step}}} if step else {}) | template,
    }


def _runtime(name: str, framework: str, policy: Json, jobs: list[Json], **job_set: object) -> Json:
    return {
        "apiVersion": CLUSTER_TRAINING_RUNTIME.api_version,
        "kind": CLUSTER_TRAINING_RUNTIME.kind,
        "metadata": {
            "name": name,
            "labels": {FRAMEWORK_LABEL: framework, "app.kubernetes.io/managed-by": "slipway"},
        },
        "spec": {
            "mlPolicy": {"numNodes": 1, **policy},
            "template": {"spec": {"replicatedJobs": jobs, **job_set}},
        },
    }


def _distributed(framework: str, image: str) -> Json:
    trainer = replicated_job(NODE, TRAINER, {"image": image})
    return _runtime(f"{framework}-distributed", framework, {framework: {}}, [trainer])


def _over_mpi(framework: str, image: str) -> Json:
    container = {"image": image, "securityContext": {"runAsUser": _MPI_USER}}
    pod = {"securityContext": {"fsGroup": _MPI_USER}}
    sshd = {
        "command": ["/usr/sbin/sshd"],
        "args": ["-De", "-f", f"{_MPI_HOME}/.sshd_config"],
        "readinessProbe": {"tcpSocket": {"port": 2222}, "periodSeconds": 2},
    }
    jobs = [
        replicated_job(NODE, "", container | sshd, pod),
        replicated_job(LAUNCHER, TRAINER, container, pod, dependsOn=[{"name": NODE, "status": "Ready"}]),
    ]
    policy = {
        "numProcPerNode": 1,
        "mpiImplementation": "OpenMPI",
        "sshAuthMountPath": f"{_MPI_HOME}/.ssh",
        "runLauncherAsNode": True,
    }
    success = {"operator": "All", "targetReplicatedJobs": [LAUNCHER]}
    return _runtime(f"{framework}-distributed", framework, {"mpi": policy}, jobs, successPolicy=success)


def _torchtune(name: str, image: str, own_image: str) -> Json:
    model, configuration, tokenizer = _TUNED[name]
    uris = {DATASET: "hf://tatsu-lab/alpaca", MODEL: f"hf://{model}"}
    fetchers = [
        replicated_job(
            step,
            step,
            {
                "image": own_image,
                "command": initializer_command(step),
                "env": [{"name": "STORAGE_URI", "value": uri}],
                "volumeMounts": _WORKSPACE,
                "resources": _FETCHER_RESOURCES,
                "securityContext": restricted(),
            },
            # Our image does not run as root, and a new volume is root's.
            {"securityContext": {"fsGroup": _OWN_USER}},
        )
        for step, uri in uris.items()
    ]
    command = [
        "tune",
        "run",
        "--rdzv_endpoint=localhost:29500",
        "full_finetune_distributed",
        "--config",
        f"{configuration}_full",
        "dataset=torchtune.datasets.instruct_dataset",
        "dataset.source=parquet",
        "dataset.data_dir=/workspace/dataset/data",
        "output_dir=/workspace/output",
        *tokenizer,
        "checkpointer.checkpoint_dir=/workspace/model",
    ]
    container = {
        "image": image,
        "command": command,
        "resources": {"limits": {"nvidia.com/gpu": 2}},
        "volumeMounts": _WORKSPACE,
    }
    trainer = replicated_job(
        NODE, TRAINER, container, dependsOn=[{"name": step, "status": "Complete"} for step in uris]
    )
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "20Gi"}}}
    claims = [{"templates": [{"metadata": {"name": "initializer"}, "spec": claim}]}]
    return _runtime(
        f"torchtune-{name}", "torchtune", {"torch": {}}, [*fetchers, trainer], volumeClaimPolicies=claims
    )
