"""Works out what must happen before Slipway replaces other controllers, and what forbids it.

All of it is read from the cluster anew, whoever owns the CRDs by now, so an interrupted run can be repeated.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from slipway.api.kserve import CLUSTER_RUNTIME, RUNTIME
from slipway.client.client import Client
from slipway.install import inventory, stored
from slipway.install.changes import Change, plan_edit, plan_removals
from slipway.install.inventory import WEBHOOK_CONFIGURATIONS, is_ours
from slipway.install.model import definitions
from slipway.install.names import title
from slipway.install.predecessors import INFERENCE_SERVICES, MPI_JOBS, PREDECESSORS, TRAIN_JOBS, Predecessor
from slipway.install.routes import route_obstacles
from slipway.install.template import HelmRelease
from slipway.kube.objects import DEPLOYMENT, HTTP_ROUTE, INGRESS, SERVICE_LABEL, Json, Resource, Workload
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.serving.checks.auth import auth_asked_by
from slipway.serving.planner import auth_asked_by_its_runtimes, for_modelmesh

_JOB_SET = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
# They change where pods go, and mpi-operator's is named differently.
_GANG_FLAGS = ("--gang-scheduler-name", "--gang-scheduling")
_MOST_NAMED = 10
_NO_EXEC = "kubeflow.org/v1 MPIJobs get no new pods unless you set the value optionalRoles.exec to true"


@dataclass
class Handover:
    # To be made in this order, before the installation's.
    changes: list[Change] = field(default_factory=list)
    # Scaled to nothing; their pods may still be ending.
    stopped: list[Json] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Whether an obstacle is a CRD that the server would not let us replace.
    irreplaceable: bool = False


async def plan_take_over(client: Client, release: HelmRelease) -> Handover:
    wanted = {each["metadata"]["name"]: each for each in definitions(release.values)}
    found = {name: await client.get(inventory.address(each), Json) for name, each in wanted.items()}
    live = {name: each for name, each in found.items() if each}
    foreign = {name: each for name, each in live.items() if not is_ours(each)}
    predecessors = [each for each in PREDECESSORS if live.keys() & each.definitions]
    handover = Handover()
    handover.obstacles += filter(None, (_obstacle_in(crd, wanted[name]) for name, crd in foreign.items()))
    if handover.obstacles:
        handover.irreplaceable = True
        return handover

    deployments = [each for each in await inventory.find(client, [DEPLOYMENT], {}) if not is_ours(each)]
    _judge_controllers(handover, predecessors, deployments, foreign, release.values["extraArgs"])
    # First, since with their controllers stopped they refuse every write to these kinds, ours included.
    handover.changes += await _plan_webhook_removals(client, predecessors)
    for name, crd in live.items():
        finalizers = {it for each in predecessors if name in each.definitions for it in each.finalizers}
        if name not in foreign and not finalizers:
            continue
        objects = await inventory.find(client, [_stored_as(crd)], {})
        for each in objects:
            held = each["metadata"].get("finalizers", [])
            if finalizers.intersection(held):
                kept = [it for it in held if it not in finalizers]
                handover.changes.append(await plan_edit(client, each, ("metadata", "finalizers"), kept))
        # Whoever owns the CRD by now, since an interrupted run may be repeated with other values.
        if name == INFERENCE_SERVICES:
            routes = await inventory.find(client, [INGRESS, HTTP_ROUTE], {})
            handover.obstacles += _few(route_obstacles(routes, objects, release.values["extraArgs"]))
        if name in foreign:
            _judge_objects(handover, crd, wanted[name], objects)
            if name == TRAIN_JOBS:
                job_sets = await inventory.find(client, [_JOB_SET], {})
                handover.obstacles += _few(list(_unfinished_train_jobs(objects, job_sets)))
            has_v1_mpi_jobs = name == MPI_JOBS and objects and stored.storage_version(crd) == "v1"
            if has_v1_mpi_jobs and not release.values["optionalRoles"]["exec"]:
                handover.warnings.append(_NO_EXEC)
            if name == INFERENCE_SERVICES:
                runtimes = await inventory.find(client, [RUNTIME, CLUSTER_RUNTIME], {})
                _judge_services(handover, objects, runtimes)
    if foreign:
        handover.warnings.append(
            "delete the old installation's objects one by one: `helm uninstall` and `kubectl delete -k` would"
            " be refused these CRDs, but may delete its namespace, and any job or service in that"
        )
    return handover


def _obstacle_in(live: Json, wanted: Json) -> str:
    if not any(live["metadata"]["name"] in each.definitions for each in PREDECESSORS):
        return f"{title(live)} is not one that Slipway takes over; leave its component out with --components"
    return stored.version_obstacle(live, wanted)


def _stored_as(crd: Json) -> Resource:
    """The one version that can be read while a conversion webhook is down."""
    spec = crd["spec"]
    names = crd["spec"]["names"]
    version = f"{spec['group']}/{stored.storage_version(crd)}"
    return Resource(version, names["kind"], names["plural"], spec["scope"] == "Namespaced")


def _judge_controllers(
    handover: Handover,
    predecessors: Sequence[Predecessor],
    deployments: Sequence[Json],
    foreign: Mapping[str, Json],
    our_flags: Sequence[str],
) -> None:
    unaccounted = set(foreign)
    for predecessor in predecessors:
        for each in filter(predecessor.runs_as, deployments):
            unaccounted -= set(predecessor.definitions)
            metadata = each["metadata"]
            if each["spec"]["replicas"]:
                scale = f"kubectl scale deployment/{metadata['name']} -n {metadata['namespace']} --replicas=0"
                handover.obstacles.append(f"{predecessor.name} is running; stop it with `{scale}`")
            else:
                handover.stopped.append(each)
            if keeper := _keeper_of(metadata):
                handover.warnings.append(
                    f"{keeper} manages {title(each)}; see that it does not start it again"
                )
            if not any(flag.startswith(_GANG_FLAGS[0]) for flag in our_flags) and _schedules_gangs(each):
                handover.warnings.append(
                    f"{title(each)} made PodGroups; Slipway does so only with {_GANG_FLAGS[0]} in extraArgs"
                )
    if unaccounted:
        handover.warnings.append(
            f"found no Deployment of the controller of {', '.join(sorted(unaccounted))};"
            " if one runs under another name, stop it"
        )


def _keeper_of(metadata: Json) -> str:
    for owner in metadata.get("ownerReferences", ()):
        return f"{owner['kind']} {owner['name']}"
    marks = " ".join([*metadata.get("labels", ()), *metadata.get("annotations", ())])
    tools = {"argocd.argoproj.io/": "Argo CD", ".fluxcd.io/": "Flux", "meta.helm.sh/": "Helm"}
    return next((tool for mark, tool in tools.items() if mark in marks), "")


def _schedules_gangs(deployment: Json) -> bool:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    words = [word for each in containers for word in (*each.get("command", ()), *each.get("args", ()))]
    return any(f"--{word.lstrip('-')}".startswith(_GANG_FLAGS) and not word.endswith("=") for word in words)


async def _plan_webhook_removals(client: Client, predecessors: Sequence[Predecessor]) -> list[Change]:
    changes = []
    for each in await inventory.find(client, WEBHOOK_CONFIGURATIONS, {}):
        webhooks = each.get("webhooks", [])
        kept = [it for it in webhooks if not any(predecessor.answers(it) for predecessor in predecessors)]
        if kept != webhooks:
            changes += (
                [await plan_edit(client, each, ("webhooks",), kept)]
                if kept
                else await plan_removals(client, [each])
            )
    return changes


def _judge_objects(handover: Handover, live: Json, wanted: Json, objects: Sequence[Json]) -> None:
    if dropped := stored.versions_no_longer_served(live, wanted):
        handover.warnings.append(f"{title(live)} will no longer be served as {', '.join(dropped)}")
    handover.obstacles += _few(
        [
            f"{title(each)} has {', '.join(hidden[:3])}, which Slipway's CRD would hide; remove that first"
            for each in objects
            if (hidden := stored.hidden_fields(each, wanted))
        ]
    )
    handover.warnings += _few(
        [
            f"{title(each)} keeps its pods but gets no new ones until it is mended: {fault}"
            for each in objects
            if (fault := stored.fault_in(each))
        ]
    )


def _unfinished_train_jobs(jobs: Sequence[Json], job_sets: Sequence[Json]) -> Iterator[str]:
    owners = {it["uid"] for each in job_sets for it in each["metadata"].get("ownerReferences", ())}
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


def _judge_services(handover: Handover, services: Sequence[Json], runtimes: Sequence[Json]) -> None:
    ours = [each for each in services if not for_modelmesh(msgspec.convert(each, Workload))]
    if ours:
        handover.warnings.append(f"each InferenceService ({len(ours)} in all) rolls its pods once")
        handover.warnings.append("KServe's ConfigMap inferenceservice-config is not read")
    handover.warnings += _few(
        [
            f"{title(each)} runs on Knative, whose Service has the name that Slipway needs; it moves, with a"
            f" gap in service, when you run `kubectl delete ksvc -n {each['metadata']['namespace']}"
            f" -l {SERVICE_LABEL}={each['metadata']['name']}`"
            for each in ours
            if each.get("status", {}).get("deploymentMode") in ("Knative", "Serverless")
        ]
    )
    lookup = FileLookup(runtimes, "", Settings())
    shut_down = []
    for each in ours:
        workload = msgspec.convert(each, Workload)
        if problem := auth_asked_by(workload) or auth_asked_by_its_runtimes(workload, lookup):
            shut_down.append(f"{title(each)} would be shut down: {problem}")
    handover.obstacles += _few(shut_down)


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_NAMED
    if more <= 0:
        return lines
    return [*lines[:_MOST_NAMED], f"the same goes for {more} more"]
