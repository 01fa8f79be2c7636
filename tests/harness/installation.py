"""Installs the operator on a cluster as a user does, and finds its pods."""

import json
import subprocess
from typing import Any

from slipway.install.deletion_guard import ALLOW_DELETION
from tests.harness.cluster import Cluster
from tests.harness.commands import run
from tests.harness.waiting import eventually

NAMESPACE = "slipway-system"
NAME = "slipway"


def install_operator(cluster: Cluster, image: str) -> None:
    cluster.kubectl("apply", "--filename=-", input=run("slipway", "manifests", "--image", image).stdout)
    wait_for_definitions(cluster)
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


def slipway(cluster: Cluster, *args: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    return run("slipway", *args, env=cluster.env, check=check, timeout=400)


def add_openshift_kinds(cluster: Cluster) -> None:
    """Stand-ins that take any content. Nothing acts on their objects."""
    kinds = {
        "Route": "route.openshift.io",
        "Template": "template.openshift.io",
        "PodMonitor": "monitoring.coreos.com",
    }
    crds = "".join(json.dumps(minimal_crd(kind, group)) for kind, group in kinds.items())
    cluster.kubectl("apply", "--filename=-", input=crds)
    wait_for_definitions(cluster)


def minimal_crd(kind: str, group: str) -> dict[str, Any]:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def wait_for_definitions(cluster: Cluster) -> None:
    # `kubectl wait` fails on a CRD so new that it has no conditions.
    def established(crd: Any) -> bool:
        conditions = crd["status"].get("conditions") or []
        return any((each["type"], each["status"]) == ("Established", "True") for each in conditions)

    eventually(lambda: all(map(established, cluster.get("crds")["items"])), 60)


def empty(cluster: Cluster) -> None:
    """Removes an installation that is not Helm's, and every CRD. Empty namespaces stay."""
    delete_definitions(cluster)
    slipway(cluster, "uninstall")


def delete_definitions(cluster: Cluster, *names: str) -> None:
    """Deletes those CRDs or all, in the way that the deletion guard allows."""
    which = names or ["--all"]
    cluster.kubectl("annotate", "crds", *which, f"{ALLOW_DELETION}=true")
    cluster.kubectl("delete", "crds", *which, "--wait=false")
    eventually(lambda: not cluster.kubectl("get", "crds", *names, "--ignore-not-found", "-o=name").stdout, 60)
