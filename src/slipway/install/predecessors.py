"""The controllers whose kinds Slipway can take over, and how each is recognised on a cluster."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slipway.kube.objects import Json


class Predecessor(NamedTuple):
    """A controller that Slipway can replace, and the signs by which it is found on a cluster."""

    name: str
    # The names of the CRDs that it acts on.
    definitions: Sequence[str]
    # Packagings rename the Deployment, and mirrors move its image. So it is recognised either by this
    # pattern for the last part of its image's name, or by these labels on its pods.
    images: str
    labels: Mapping[str, str]
    # A pattern for the names of its webhooks. Others, such as Kueue, have webhooks on the same kinds.
    webhooks: str = ""
    finalizers: Sequence[str] = ()

    def runs_as(self, deployment: Json) -> bool:
        pod = deployment["spec"]["template"]
        images = [
            re.split("[:@]", container["image"].rpartition("/")[2])[0]
            for container in pod["spec"]["containers"]
        ]
        labelled = self.labels.items() <= pod["metadata"].get("labels", {}).items()
        return labelled or any(re.fullmatch(self.images, image) for image in images)

    def owns_webhook(self, webhook: Json) -> bool:
        service = webhook["clientConfig"].get("service", {}).get("name", "")
        return any(name and re.fullmatch(self.webhooks, name) for name in (webhook["name"], service))


MPI_JOBS = "mpijobs.kubeflow.org"
TRAIN_JOBS = "trainjobs.trainer.kubeflow.org"
INFERENCE_SERVICES = "inferenceservices.serving.kserve.io"
INFERENCE_GRAPHS = "inferencegraphs.serving.kserve.io"
LLM_SERVICES = "llminferenceservices.serving.kserve.io"

PREDECESSORS = (
    Predecessor(
        "Kubeflow's training operator",
        [*(f"{each}jobs.kubeflow.org" for each in ("pytorch", "tf", "xgboost", "jax", "paddle")), MPI_JOBS],
        r"(odh-)?training-operator(-rhel\d+)?",
        {"control-plane": "kubeflow-training-operator"},
        r".*\.training-operator\.kubeflow\.org",
    ),
    Predecessor("mpi-operator", [MPI_JOBS], "mpi-operator", {"app": "mpi-operator"}),
    Predecessor(
        "Kubeflow Trainer",
        [TRAIN_JOBS, *(f"{each}trainingruntimes.trainer.kubeflow.org" for each in ("", "cluster"))],
        "trainer-controller-manager",
        {"app.kubernetes.io/name": "trainer", "app.kubernetes.io/component": "manager"},
        r".*\.trainer\.kubeflow\.org",
        ["trainer.kubeflow.org/resource-in-use"],
    ),
    Predecessor(
        "KServe",
        [
            INFERENCE_SERVICES,
            INFERENCE_GRAPHS,
            *(
                f"{each}.serving.kserve.io"
                for each in ("servingruntimes", "clusterservingruntimes", "clusterstoragecontainers")
            ),
        ],
        r"(odh-)?kserve-controller(-rhel\d+)?",
        {"control-plane": "kserve-controller-manager"},
        # Its other webhooks have this suffix too, but controllers of their own.
        r"(inferenceservice|inferencegraph|trainedmodel|(cluster)?servingruntime)\.kserve-webhook-server\..*",
        ["inferenceservice.finalizers"],
    ),
    Predecessor(
        "KServe's controller of LLMInferenceServices",
        [LLM_SERVICES, "llminferenceserviceconfigs.serving.kserve.io"],
        r"(odh-kserve-)?llmisvc-controller(-rhel\d+)?",
        {"control-plane": "llmisvc-controller-manager"},
        r"llminferenceservice(config)?\.kserve-webhook-server\..*",
        ["serving.kserve.io/llmisvc-finalizer", "serving.kserve.io/llmisvcconfig-finalizer"],
    ),
    Predecessor(
        "Open Data Hub's model controller",
        [INFERENCE_SERVICES],
        r"odh-model-controller(-rhel\d+)?",
        {"control-plane": "odh-model-controller"},
        r".*\.odh-model-controller\.opendatahub\.io|odh-model-controller-webhook-service",
        ["odh.inferenceservice.finalizers"],
    ),
    Predecessor(
        "the Application controller",
        ["applications.app.k8s.io"],
        "kube-app-manager",
        {"control-plane": "kube-app-manager"},
    ),
)
