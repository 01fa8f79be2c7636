"""Builds the pod of a component's workers, and gives an InferenceService's group its sizes and GPUs."""

import dataclasses

import msgspec

from slipway.api.kserve import MODEL_PATH, WORKER_CONTAINER, WorkerOptions
from slipway.api.kserve_schemas import worker_spec_schema
from slipway.errors import BlockedError, FieldPath, Problem
from slipway.kube.gpus import gpu_resource_of, gpus_of
from slipway.kube.merging import merge
from slipway.kube.objects import Json, without_nulls
from slipway.kube.pod_security import under_the_users_choices
from slipway.kube.validate import validate
from slipway.planning.observed import Observed
from slipway.serving.checks.service import check_environment
from slipway.serving.containers import merge_container
from slipway.serving.inference_service import InferenceService, WrittenWorkers
from slipway.serving.openshift import assigns_users
from slipway.serving.pod.build import ComponentPod, finish_pod, with_image_by_key
from slipway.serving.pod.built_in import is_built_in
from slipway.serving.pod.group_sizing import GroupSizing, size_by_gpus, size_by_stage
from slipway.serving.pod.placeholders import Placeholders
from slipway.serving.request_scaling import min_replicas

_BACKEND = "multinode/executor-backend"
_USUAL_GPU = "nvidia.com/gpu"


def add_workers(service: InferenceService, leader: ComponentPod, observed: Observed) -> None:
    """Give `leader` its workers, if its component has any. Raises BlockedError."""
    component = leader.component
    if component.workers:
        leader.workers = _finished(service, leader, component.workers, observed)
        leader.group_size = component.workers.group_size
    elif component.options.worker_spec is not None and component.role == "predictor":
        _add_from_worker_spec(service, leader, component.options.worker_spec, observed)
    elif leader.runtime and leader.runtime.options.worker_spec is not None:
        cause = f"is not set, so the runtime {leader.runtime.name} starts no workers"
        leader.warnings.append(Problem((*component.path, "workerSpec"), cause, "add it", warning=True))
    count = min_replicas(component)
    if leader.workers and count > 1 and not observed.backend.has_control_plane:
        cause = f"one machine runs one group, and not {count}"
        path = leader.workers.component.path
        leader.warnings.append(Problem(path, cause, "add --cluster to run them all", warning=True))


def _finished(
    service: InferenceService, leader: ComponentPod, workers: WrittenWorkers, observed: Observed
) -> ComponentPod:
    """A worker gets the model, the credentials and the hardware profile just as its leader does."""
    component = dataclasses.replace(leader.component, pod=workers.pod, path=workers.path)
    if service.served:
        served = dataclasses.replace(service.served, container=workers.pod["containers"][0])
        service = dataclasses.replace(service, served=served)
    pod = finish_pod(service, ComponentPod(component, workers.pod), observed)
    leader.warnings += (warning for warning in pod.warnings if warning not in leader.warnings)
    return pod


def _add_from_worker_spec(
    service: InferenceService, leader: ComponentPod, written: Json, observed: Observed
) -> None:
    path = (*leader.component.path, "workerSpec")
    runtime = leader.runtime
    if runtime and runtime.options.worker_spec is None and not observed.backend.has_control_plane:
        # On one machine, a runtime is often swapped for one that is installed.
        cause = f"has no effect on the runtime {runtime.name}"
        leader.warnings.append(Problem(path, cause, "name one that has a workerSpec", warning=True))
        return
    below = _runtimes_worker_spec(leader, path)
    options = msgspec.convert(merge(below, written), WorkerOptions)
    pod = _merged_pod(service, leader, below, written, observed, path)
    leader.workers = _finished(service, leader, WrittenWorkers(1, pod, path), observed)
    leader.workers.labels |= options.labels
    leader.workers.annotations |= options.annotations

    # After the profiles, which may have brought GPUs.
    head = leader.spec["containers"][0]
    worker = leader.workers.spec["containers"][0]
    pipeline = options.pipeline_parallel_size
    tensor = options.tensor_parallel_size
    sizing = _sizing(leader, options, gpus_of(head), gpus_of(worker), path)
    leader.group_size = sizing.pods
    resource = gpu_resource_of(head) or gpu_resource_of(worker) or _USUAL_GPU
    for server, gpus in ((head, sizing.leader_gpus), (worker, sizing.worker_gpus)):
        _set_gpus(server, gpu_resource_of(server) or resource, gpus)
        sizes = {
            "PIPELINE_PARALLEL_SIZE": pipeline,
            "TENSOR_PARALLEL_SIZE": tensor,
            "RAY_NODE_COUNT": sizing.pods,
            "REQUEST_GPU_COUNT": gpus,
        }
        if taken := sizes.keys() & {variable["name"] for variable in server.get("env", ())}:
            cause = f"sets {min(taken)} itself, but the container {server['name']} has that variable too"
            raise BlockedError(path, cause, "remove the variable")
        values = sizes | {"MODEL_NAME": service.name, "MODEL_DIR": MODEL_PATH, "ISVC_NAME": service.name}
        server |= merge(
            {"env": [{"name": name, "value": str(each)} for name, each in values.items()]}, server
        )


def _runtimes_worker_spec(leader: ComponentPod, path: FieldPath) -> Json:
    runtime = leader.runtime
    if runtime is None:
        return {}
    if runtime.options.worker_spec is None:
        cause = f"the runtime {runtime.name} has no workerSpec, so it runs on one node"
        raise BlockedError(path, cause, "name one that has, or leave `runtime` out", "NoSupportingRuntime")
    spec: Json = without_nulls(runtime.options.worker_spec)
    if problems := validate(spec, worker_spec_schema()).problems:
        cause = f"in the runtime {runtime.name}, spec.workerSpec.{problems[0].described}"
        raise BlockedError(path, cause, problems[0].remedy)
    return spec


def _merged_pod(
    service: InferenceService,
    leader: ComponentPod,
    below: Json,
    written: Json,
    observed: Observed,
    path: FieldPath,
) -> Json:
    """The runtime's worker with the service's laid over it. The service's first container is the server."""
    theirs = {container.get("name"): container for container in below.get("containers", ())}
    server, *sidecars = written.get("containers") or [{}]
    base = theirs.pop(WORKER_CONTAINER, {})
    merged = with_image_by_key(merge_container(base, server), observed) | {"name": WORKER_CONTAINER}
    if not merged.get("image"):
        cause = f"needs a container with an image, here or as the runtime's {WORKER_CONTAINER}"
        raise BlockedError((*path, "containers"), cause, "add one")
    others = [merge_container(theirs.pop(each.get("name"), {}), each) for each in sidecars]
    metadata = service.workload.metadata
    placeholders = Placeholders.of(service.name, service.namespace, metadata.labels, metadata.annotations)
    fields = merge(below, written).items()
    pod = {key: value for key, value in fields if key not in WorkerOptions.__struct_encode_fields__}
    pod["containers"] = [placeholders.fill(merged, path), *others, *theirs.values()]
    for container in pod["containers"]:
        if problem := next(check_environment(container, path), None):
            raise BlockedError(path, problem.cause, problem.remedy)
    if leader.runtime and is_built_in(leader.runtime):
        _match_built_in_leader(leader, pod, base, server, observed)
    # The model's credentials are found through the account.
    if account := leader.spec.get("serviceAccountName"):
        pod.setdefault("serviceAccountName", account)
    return pod


def _match_built_in_leader(
    leader: ComponentPod, pod: Json, base: Json, written: Json, observed: Observed
) -> None:
    """A built-in runtime's workers must run the leader's build, and vLLM's its flags too."""
    head = leader.spec["containers"][0]
    worker = pod["containers"][0]
    if "image" not in written:
        worker["image"] = head["image"]
    if "args" in base and "command" not in written:
        worker |= merge_container({"args": head.get("args", [])}, {"args": written.get("args", [])})
    defaults = dict(base.get("securityContext", {}))
    if assigns_users(observed.lookup):
        defaults.pop("runAsUser", None)
    worker["securityContext"] = under_the_users_choices(defaults, written.get("securityContext", {}), pod)


def _sizing(
    leader: ComponentPod, options: WorkerOptions, head_gpus: int, worker_gpus: int, path: FieldPath
) -> GroupSizing:
    pipeline = options.pipeline_parallel_size
    tensor = options.tensor_parallel_size
    if leader.runtime and leader.runtime.options.annotations.get(_BACKEND) == "mp":
        return size_by_stage(pipeline, tensor)
    return size_by_gpus(pipeline * tensor, head_gpus, worker_gpus, path)


def _set_gpus(server: Json, resource: str, count: int) -> None:
    """A container that asks for 0 in so many words runs on its CPU, and one with a claim has its devices."""
    resources = server.get("resources", {})
    if str(resources.get("limits", {}).get(resource)) == "0" or resources.get("claims"):
        return
    server |= merge(
        server, {"resources": {group: {resource: str(count)} for group in ("requests", "limits")}}
    )
