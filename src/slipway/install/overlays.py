"""The Kustomize overlays: how the installation differs on Kubeflow, on OpenShift AI and on Azure."""

from collections.abc import Iterator

from slipway.api.platform import INSTALLATION_LABEL
from slipway.install import deployment, model, roles, values
from slipway.install.kustomize import (
    CONTAINER,
    IMAGE_FIELDS,
    OPERATOR,
    kustomization,
    patch,
    replacement,
    setting,
    within,
)
from slipway.install.names import NAME, NAMESPACE, RBAC, RHOAI_MONITOR, labelled, manifest
from slipway.install.template import HelmRelease, fill
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml
from slipway.planning.settings import OWN_IMAGE
from slipway.registry.components import rule

_BASE = "../../base"
_ROLE_PREFIX = "kubeflow-training"


def overlay_files() -> dict[str, str]:
    return within("kubeflow", _kubeflow()) | within("rhoai", _rhoai()) | within("azure", _azure())


def _kubeflow() -> dict[str, str]:
    def aggregated_to(*names: str) -> Json:
        return {f"rbac.authorization.kubeflow.org/aggregate-to-{name}": "true" for name in names}

    edit, view = fill(roles.user_roles(_ROLE_PREFIX), HelmRelease("kubeflow", values.defaults()))
    queues = rule("kueue.x-k8s.io", ["localqueues"], "get", "list")
    view["rules"].append(queues)
    # Kubeflow's SDK makes a claim for a job's data, and shows the job's events.
    edit["rules"] += [
        queues,
        rule("", ["persistentvolumeclaims"], *roles.READ, "create", "delete"),
        rule("", ["events"], *roles.READ),
    ]
    # Only for Kubeflow's own roles: Kubernetes's should not gain these rules.
    for role in (edit, view):
        role["metadata"]["labels"] = {INSTALLATION_LABEL: NAME}
    admin = manifest(f"{RBAC}/v1", "ClusterRole", f"{_ROLE_PREFIX}-admin")
    admin["aggregationRule"] = {
        "clusterRoleSelectors": [{"matchLabels": aggregated_to(f"{_ROLE_PREFIX}-admin")}]
    }
    user_roles = [
        labelled(admin, aggregated_to("kubeflow-admin")),
        labelled(edit, aggregated_to("kubeflow-edit", f"{_ROLE_PREFIX}-admin")),
        labelled(view, aggregated_to("kubeflow-view")),
    ]
    # Kubeflow's namespace is in Istio's mesh, and the operator talks only to the API server.
    no_sidecar = setting("/spec/template/metadata/labels/sidecar.istio.io~1inject", "false")
    return {
        "user-roles.yaml": dump_yaml(user_roles),
        "kustomization.yaml": kustomization(
            namespace="kubeflow",
            resources=[_BASE, "user-roles.yaml"],
            patches=[_removal(model.namespace(NAMESPACE)), patch(OPERATOR, [no_sidecar])],
        ),
    }


def _rhoai() -> dict[str, str]:
    # The platform has a DataScienceCluster controller and a Trainer of its own, and owns their CRDs.
    chosen = values.choose(
        {"components": {"datasciencecluster": False, "trainer": False}, "userRoles": False}
    )
    release = HelmRelease("opendatahub", chosen)
    labels = {"app.kubernetes.io/name": "training-operator", "app.kubernetes.io/component": "controller"}
    # The same as in the Deployment that this one replaces, since a selector cannot change.
    selector = labels | {"control-plane": "kubeflow-training-operator"}
    renaming = [
        setting("/metadata/name", "kubeflow-training-operator"),
        setting("/metadata/labels", selector | {INSTALLATION_LABEL: NAME}),
        setting("/spec/selector/matchLabels", selector),
        setting("/spec/template/metadata/labels", selector | {INSTALLATION_LABEL: NAME}),
        setting(f"{CONTAINER}/name", "training-operator"),
    ]
    monitor = deployment.pod_monitor(RHOAI_MONITOR, labels)
    config = "rhoai-config"
    image_key = "odh-training-operator-controller-image"
    options = {"disableNameSuffixHash": True, "labels": {INSTALLATION_LABEL: NAME}}
    return {
        "params.env": f"{image_key}={OWN_IMAGE}\n",
        "pod-monitor.yaml": dump_yaml([fill(monitor, release)]),
        "user-roles.yaml": dump_yaml(fill(roles.user_roles(_ROLE_PREFIX), release)),
        "kustomization.yaml": kustomization(
            namespace=release.namespace,
            resources=[_BASE, "pod-monitor.yaml", "user-roles.yaml"],
            configMapGenerator=[{"name": config, "envs": ["params.env"], "options": options}],
            patches=[_removal(model.namespace(NAMESPACE)), *_changes(chosen), patch(OPERATOR, renaming)],
            replacements=[replacement(config, image_key, OPERATOR, IMAGE_FIELDS)],
        ),
    }


def _azure() -> dict[str, str]:
    """The operator never talks to Azure. A model's pod does, as its service account."""
    annotation = "azure.workload.identity/client-id"
    name = "azure-models"
    config = "azure-parameters"
    # Not labelled as part of the installation: running models depend on it, so it outlives an uninstall.
    metadata = {"name": name, "namespace": "default", "annotations": {annotation: "unset"}}
    account = {"kind": "ServiceAccount", "name": name}
    options = {"annotations": {"config.kubernetes.io/local-config": "true"}}
    return {
        "params.env": "client-id=00000000-0000-0000-0000-000000000000\nmodels-namespace=default\n",
        "service-account.yaml": dump_yaml(
            [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}]
        ),
        "kustomization.yaml": kustomization(
            resources=[_BASE, "service-account.yaml"],
            configMapGenerator=[{"name": config, "envs": ["params.env"], "options": options}],
            replacements=[
                replacement(config, "client-id", account, [f"metadata.annotations.[{annotation}]"]),
                replacement(config, "models-namespace", account, ["metadata.namespace"]),
            ],
        ),
    }


def _changes(chosen: Json) -> Iterator[Json]:
    """Patches that take the base to an installation with fewer parts."""

    def by_target(chosen: Json) -> dict[tuple[str, str], Json]:
        objects = model.installation(HelmRelease(NAMESPACE, chosen))
        return {(resource["kind"], resource["metadata"]["name"]): resource for resource in objects}

    wanted = by_target(chosen)
    for (kind, name), before in by_target(values.defaults()).items():
        after = wanted.get((kind, name))
        if after is None:
            yield _removal(before)
        elif after != before and kind == "Deployment" and name == NAME:
            flags = after["spec"]["template"]["spec"]["containers"][0]["args"]
            yield patch(OPERATOR, [setting(f"{CONTAINER}/args", flags)])
        elif after != before:
            yield patch({"kind": kind, "name": name}, [setting("/rules", after["rules"])])


def _removal(resource: Json) -> Json:
    """The patch that leaves an object out."""
    named = {
        "apiVersion": resource["apiVersion"],
        "kind": resource["kind"],
        "metadata": {"name": resource["metadata"]["name"]},
    }
    return {"patch": dump_yaml([named | {"$patch": "delete"}])}
