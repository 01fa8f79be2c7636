"""Installs the operator on a cluster as a user does, and finds its pods."""

from typing import Any

from tests.harness.cluster import Cluster
from tests.harness.commands import run

NAMESPACE = "slipway-system"
NAME = "slipway"


def install_operator(cluster: Cluster, image: str) -> None:
    cluster.kubectl("apply", "--filename=-", input=run("slipway", "manifests", "--image", image).stdout)
    crds = run("slipway", "manifests", "--crds").stdout
    cluster.kubectl("wait", "--for=condition=Established", "--timeout=60s", "--filename=-", input=crds)
    wait_for_operator(cluster)


def wait_for_operator(cluster: Cluster) -> None:
    try:
        cluster.kubectl("rollout", "status", f"deployment/{NAME}", "-n", NAMESPACE, "--timeout=180s")
    except Exception as error:
        error.add_note(cluster.kubectl("describe", "pods", "-n", NAMESPACE, check=False).stdout)
        error.add_note(operator_log(cluster))
        raise


def operator_pods(cluster: Cluster) -> list[Any]:
    labels = cluster.get(f"deployment/{NAME}", "-n", NAMESPACE)["spec"]["selector"]["matchLabels"]
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    return cluster.get("pods", "-n", NAMESPACE, f"--selector={selector}")["items"]


def operator_log(cluster: Cluster) -> str:
    result = cluster.kubectl("logs", f"deployment/{NAME}", "-n", NAMESPACE, "--tail=60", check=False)
    return result.stdout + result.stderr
