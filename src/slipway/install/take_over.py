"""Works out what must happen before Slipway replaces other controllers, and what forbids it.

All of it is read from the cluster anew, whoever owns the CRDs by now, so an interrupted run can be repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from slipway.api.inference_graph import PROPAGATE_HEADERS
from slipway.api.llm import LLM_CONFIG
from slipway.client.client import Client
from slipway.install import inventory, stored
from slipway.install.changes import Change, plan_edit, plan_removals
from slipway.install.inventory import WEBHOOK_CONFIGURATIONS, is_ours
from slipway.install.llm_services import CHILD_KINDS, check_llm_services
from slipway.install.model import definitions
from slipway.install.names import title
from slipway.install.old_proxies import plan_clearing
from slipway.install.predecessors import (
    INFERENCE_GRAPHS,
    INFERENCE_SERVICES,
    LLM_SERVICES,
    MPI_JOBS,
    PREDECESSORS,
    TRAIN_JOBS,
    Predecessor,
)
from slipway.install.routes import route_obstacles
from slipway.install.template import HelmRelease
from slipway.kube.objects import (
    DEPLOYMENT,
    HTTP_ROUTE,
    INGRESS,
    SERVICE_LABEL,
    Json,
    Resource,
    Workload,
)
from slipway.serving.planner import for_modelmesh

_JOB_SET = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
_GANG_FLAG = "--gang-scheduler-name"
# The flags that turn gang scheduling on in the old controllers. The second is mpi-operator's.
_GANG_FLAGS = (_GANG_FLAG, "--gang-scheduling")
_MAX_NAMED = 10
_NO_EXEC = "kubeflow.org/v1 MPIJobs get no new pods unless you set the value optionalRoles.exec to true"


@dataclass
class Handover:
    """What taking over from other controllers involves: changes to make, obstacles and warnings."""

    # To be made in this order, before the installation's.
    changes: list[Change] = field(default_factory=list)
    # The old controllers' Deployments that are scaled to zero. Their pods may still be ending.
    stopped: list[Json] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Whether an obstacle is a CRD that the server would not let us replace.
    irreplaceable: bool = False


async def plan_take_over(client: Client, release: HelmRelease) -> Handover:
    wanted = {crd["metadata"]["name"]: crd for crd in definitions(release.values)}
    found = {name: await client.get(inventory.address(crd), Json) for name, crd in wanted.items()}
    live = {name: crd for name, crd in found.items() if crd}
    foreign = {name: crd for name, crd in live.items() if not is_ours(crd)}
    predecessors = [each for each in PREDECESSORS if live.keys() & each.definitions]
    handover = Handover()
    handover.obstacles += filter(None, (_obstacle_in(crd, wanted[name]) for name, crd in foreign.items()))
    if handover.obstacles:
        handover.irreplaceable = True
        return handover

    deployments = [each for each in await inventory.find(client, [DEPLOYMENT], {}) if not is_ours(each)]
    _check_controllers(handover, predecessors, deployments, foreign, release.values["extraArgs"])
    # First, since with their controllers stopped they refuse every write to these kinds, ours included.
    handover.changes += await _plan_webhook_removals(client, predecessors)
    for name, crd in live.items():
        finalizers = _finalizers_on(name, predecessors)
        if name not in foreign and not finalizers:
            continue
        objects = await inventory.find(client, [_stored_as(crd)], {})
        handover.changes += await _plan_finalizer_removals(client, objects, finalizers)
        # This is checked even if the CRD is ours by now, since a rerun may come with other values.
        if name == INFERENCE_SERVICES:
            routes = await inventory.find(client, [INGRESS, HTTP_ROUTE], {})
            handover.obstacles += _first_few(route_obstacles(routes, objects, release.values["extraArgs"]))
        if name == LLM_SERVICES and objects:
            await _check_llm_services(client, handover, objects, found, release.values["extraArgs"])
        if name in foreign:
            _check_objects(handover, crd, wanted[name], objects)
            if name == TRAIN_JOBS:
                job_sets = await inventory.find(client, [_JOB_SET], {})
                handover.obstacles += _first_few(list(_unfinished_train_jobs(objects, job_sets)))
            has_v1_mpi_jobs = name == MPI_JOBS and objects and stored.storage_version(crd) == "v1"
            if has_v1_mpi_jobs and not release.values["optionalRoles"]["exec"]:
                handover.warnings.append(_NO_EXEC)
            if name == INFERENCE_SERVICES:
                _check_services(handover, objects)
                has_role = release.values["optionalRoles"]["gateway"]
                clearing = await plan_clearing(client, objects, deployments, has_gateway_role=has_role)
                handover.changes += clearing.changes
                handover.obstacles += _first_few(clearing.obstacles)
                handover.warnings += _first_few(clearing.warnings)
            if name == INFERENCE_GRAPHS:
                _check_graphs(handover, objects, release.values["optionalRoles"]["gateway"])
    if foreign:
        handover.warnings.append(
            "delete the old installation's objects one by one: `helm uninstall` and `kubectl delete -k` would"
            " be refused these CRDs, but may delete its namespace, and any job or service in that"
        )
    return handover


def _finalizers_on(crd_name: str, predecessors: Sequence[Predecessor]) -> set[str]:
    """The finalizers that the old controllers put on this kind, and that nobody would remove any more."""
    finalizers: set[str] = set()
    for predecessor in predecessors:
        if crd_name in predecessor.definitions:
            finalizers.update(predecessor.finalizers)
    return finalizers


async def _plan_finalizer_removals(
    client: Client, objects: Sequence[Json], finalizers: set[str]
) -> list[Change]:
    changes = []
    for manifest in objects:
        present = manifest["metadata"].get("finalizers", [])
        if finalizers.intersection(present):
            kept = [name for name in present if name not in finalizers]
            changes.append(await plan_edit(client, manifest, ("metadata", "finalizers"), kept))
    return changes


def _obstacle_in(live: Json, wanted: Json) -> str:
    if not any(live["metadata"]["name"] in predecessor.definitions for predecessor in PREDECESSORS):
        return f"{title(live)} is not one that Slipway takes over; leave its component out with --components"
    return stored.version_obstacle(live, wanted)


def _stored_as(crd: Json) -> Resource:
    """The one version that can be read while a conversion webhook is down."""
    spec = crd["spec"]
    names = crd["spec"]["names"]
    version = f"{spec['group']}/{stored.storage_version(crd)}"
    return Resource(version, names["kind"], names["plural"], spec["scope"] == "Namespaced")


def _check_controllers(
    handover: Handover,
    predecessors: Sequence[Predecessor],
    deployments: Sequence[Json],
    foreign: Mapping[str, Json],
    our_flags: Sequence[str],
) -> None:
    """Add an obstacle for each old controller that still runs, and warn of those that may return."""
    unaccounted = set(foreign)
    for predecessor in predecessors:
        for deployment in filter(predecessor.runs_as, deployments):
            unaccounted -= set(predecessor.definitions)
            metadata = deployment["metadata"]
            if deployment["spec"]["replicas"]:
                scale = f"kubectl scale deployment/{metadata['name']} -n {metadata['namespace']} --replicas=0"
                handover.obstacles.append(f"{predecessor.name} is running; stop it with `{scale}`")
            else:
                handover.stopped.append(deployment)
            if manager := _manager_of(metadata):
                handover.warnings.append(
                    f"{manager} manages {title(deployment)}; see that it does not start it again"
                )
            if not any(flag.startswith(_GANG_FLAG) for flag in our_flags) and _schedules_gangs(deployment):
                handover.warnings.append(
                    f"{title(deployment)} made PodGroups; Slipway does so only with {_GANG_FLAG} in extraArgs"
                )
    if unaccounted:
        handover.warnings.append(
            f"found no Deployment of the controller of {', '.join(sorted(unaccounted))};"
            " if one runs under another name, stop it"
        )


def _manager_of(metadata: Json) -> str:
    """Name the owner or the tool that might scale a Deployment up again. Empty if there is none."""
    if owners := metadata.get("ownerReferences"):
        return f"{owners[0]['kind']} {owners[0]['name']}"
    keys = " ".join([*metadata.get("labels", ()), *metadata.get("annotations", ())])
    tools = {"argocd.argoproj.io/": "Argo CD", ".fluxcd.io/": "Flux", "meta.helm.sh/": "Helm"}
    return next((tool for prefix, tool in tools.items() if prefix in keys), "")


def _schedules_gangs(deployment: Json) -> bool:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    words = [
        word
        for container in containers
        for word in (*container.get("command", ()), *container.get("args", ()))
    ]
    return any(f"--{word.lstrip('-')}".startswith(_GANG_FLAGS) and not word.endswith("=") for word in words)


async def _plan_webhook_removals(client: Client, predecessors: Sequence[Predecessor]) -> list[Change]:
    changes = []
    for configuration in await inventory.find(client, WEBHOOK_CONFIGURATIONS, {}):
        webhooks = configuration.get("webhooks", [])
        kept = [
            webhook
            for webhook in webhooks
            if not any(predecessor.owns_webhook(webhook) for predecessor in predecessors)
        ]
        if kept == webhooks:
            continue
        if kept:
            changes.append(await plan_edit(client, configuration, ("webhooks",), kept))
        else:
            changes += await plan_removals(client, [configuration])
    return changes


def _check_objects(handover: Handover, live: Json, wanted: Json, objects: Sequence[Json]) -> None:
    if dropped := stored.versions_no_longer_served(live, wanted):
        handover.warnings.append(f"{title(live)} will no longer be served as {', '.join(dropped)}")
    handover.obstacles += _first_few(
        [
            f"{title(manifest)} has {', '.join(hidden[:3])}, which Slipway's CRD would hide;"
            " remove that first"
            for manifest in objects
            if (hidden := stored.hidden_fields(manifest, wanted))
        ]
    )
    handover.warnings += _first_few(
        [
            f"{title(manifest)} keeps its pods but gets no new ones until it is mended: {fault}"
            for manifest in objects
            if (fault := stored.why_invalid(manifest))
        ]
    )


def _unfinished_train_jobs(jobs: Sequence[Json], job_sets: Sequence[Json]) -> Iterator[str]:
    owners = {
        owner["uid"] for job_set in job_sets for owner in job_set["metadata"].get("ownerReferences", ())
    }
    for job in jobs:
        metadata = job["metadata"]
        spec = job["spec"]
        status = job.get("status", {})
        states = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        if states & {"Complete", "Failed"} or spec.get("managedBy") == "kueue.x-k8s.io/multikueue":
            continue
        if not spec.get("suspend") or any(each.get("active") for each in status.get("jobsStatus", ())):
            yield (
                f"{title(job)} is running, and a JobSet's pods cannot be taken over;"
                " let it end, or suspend it, before you stop Trainer"
            )
        elif metadata["uid"] in owners:
            # Its Service has the name that ours needs.
            delete = f"kubectl delete jobset/{metadata['name']} -n {metadata['namespace']}"
            yield (
                f"{title(job)} is suspended, but still has a JobSet; once Trainer is stopped, remove that"
                f" with `{delete}`, which also deletes any claims that the JobSet owns"
            )


def _check_services(handover: Handover, services: Sequence[Json]) -> None:
    ours = [service for service in services if not for_modelmesh(msgspec.convert(service, Workload))]
    if ours:
        handover.warnings.append(f"each InferenceService ({len(ours)} in all) rolls its pods once")
        handover.warnings.append("KServe's ConfigMap inferenceservice-config is not read")
    handover.warnings += _first_few(
        [
            f"{title(service)} has workers, so its pods are all replaced at once, with a gap in service"
            for service in ours
            if "workerSpec" in service["spec"].get("predictor", {})
        ]
    )
    handover.warnings += _first_few(
        [
            f"{title(service)} runs on Knative, whose Service has the name that Slipway needs; it moves,"
            f" with a gap in service, when you run `kubectl delete ksvc -n {service['metadata']['namespace']}"
            f" -l {SERVICE_LABEL}={service['metadata']['name']}`"
            for service in ours
            if service.get("status", {}).get("deploymentMode") in ("Knative", "Serverless")
        ]
    )


async def _check_llm_services(
    client: Client,
    handover: Handover,
    services: Sequence[Json],
    crds: Mapping[str, Json | None],
    flags: Sequence[str],
) -> None:
    config_crd = crds[f"{LLM_CONFIG.plural}.{LLM_CONFIG.group}"]
    configs = await inventory.find(client, [_stored_as(config_crd)], {}) if config_crd else []
    children = await inventory.find(client, CHILD_KINDS, {})
    problems = list(check_llm_services(services, configs, children, flags))
    handover.obstacles += _first_few([str(problem) for problem in problems if not problem.warning])
    handover.warnings += _first_few([str(problem) for problem in problems if problem.warning])


def _check_graphs(handover: Handover, graphs: Sequence[Json], has_gateway_role: bool) -> None:
    if not graphs:
        return
    if not has_gateway_role:
        handover.obstacles.append("InferenceGraphs need the value optionalRoles.gateway; set it to true")
    handover.warnings.append(
        f"each InferenceGraph ({len(graphs)} in all) rolls its routers once, and then passes on only trace"
        f" headers and those in its annotation {PROPAGATE_HEADERS}"
    )
    handover.warnings += _first_few(
        [
            f"{title(graph)} runs on Knative, whose Service has the name that Slipway needs; it moves, with a"
            f" gap in service, when you run `kubectl delete ksvc -n {graph['metadata']['namespace']}"
            f" {graph['metadata']['name']}`"
            for graph in graphs
            if graph.get("status", {}).get("deploymentMode") in ("Knative", "Serverless")
        ]
    )


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_NAMED
    if more <= 0:
        return lines
    return [*lines[:_MAX_NAMED], f"the same goes for {more} more"]
