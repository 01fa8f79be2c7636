"""Adapts a built-in runtime's defaults to the service and the cluster."""

from slipway.api.kserve import MAIN_CONTAINER
from slipway.kube.objects import Json
from slipway.kube.pod_security import under_the_users_choices
from slipway.planning.observed import Observed
from slipway.serving.catalog import MANAGED_BY
from slipway.serving.containers import probe_targets
from slipway.serving.inference_service import InferenceService
from slipway.serving.model_sources.attach import sources_of
from slipway.serving.openshift import assigns_users
from slipway.serving.runtimes import ServingRuntime

# These stand in for an account that an image lacks. A local process has a real one.
_ACCOUNT_VARIABLES = ("HOME", "USER")


def is_built_in(runtime: ServingRuntime) -> bool:
    return not runtime.namespaced and MANAGED_BY.items() <= runtime.source.metadata.labels.items()


def written_containers(service: InferenceService) -> dict[str, Json]:
    """The containers that the user wrote in a predictor that has a runtime, by name."""
    written = {
        container.get("name", ""): container for container in service.predictor.pod.get("containers", ())
    }
    if service.served:
        written[MAIN_CONTAINER] = service.served.container
    return written


def adapt_built_in(
    service: InferenceService, runtime: ServingRuntime | None, pod: Json, observed: Observed
) -> None:
    """Fit the pod of one of Slipway's own runtimes to its user and its cluster, in place.

    The runtime's securityContext gives way to the user's, and to the UIDs that OpenShift assigns. Without
    images, its HOME and USER are dropped. Its probes are pointed at the model that is really served.
    """
    if runtime is None or not is_built_in(runtime):
        return
    runtime_containers = runtime.containers
    written = written_containers(service)
    for container in pod["containers"]:
        name = container.get("name", "")
        if name not in runtime_containers:
            continue
        user_container = written.get(name, {})
        defaults = dict(runtime_containers[name].get("securityContext", {}))
        if assigns_users(observed.lookup):
            defaults.pop("runAsUser", None)
        container["securityContext"] = under_the_users_choices(
            defaults, user_container.get("securityContext", {}), pod
        )
        if not observed.backend.runs_images:
            _drop_account_variables(container, user_container)
    _probe_the_served_model(service, pod["containers"][0])


def _drop_account_variables(container: Json, user_container: Json) -> None:
    unwanted = set(_ACCOUNT_VARIABLES) - {variable["name"] for variable in user_container.get("env", ())}
    container["env"] = [variable for variable in container.get("env", ()) if variable["name"] not in unwanted]


def _probe_the_served_model(service: InferenceService, server: Json) -> None:
    """Point the probes at the model that the server really loads, which need not have the service's name."""
    name = _served_name(service, server)
    for target in probe_targets(server):
        if target.get("path") == f"/v2/models/{service.name}/ready":
            target["path"] = f"/v2/models/{name}/ready" if name else "/v2/health/ready"


def _served_name(service: InferenceService, server: Json) -> str:
    """The name under which the server loads its model. Empty if it has several models, or none at first."""
    words = [part for word in server.get("args", ()) for part in word.split("=", 1)]
    word_after = dict(zip(words, [*words[1:], ""], strict=False))
    if "--config_path" in word_after:
        return ""
    if "--model_name" in word_after:
        return str(word_after["--model_name"])
    if not sources_of(service, service.predictor, server):
        return ""
    variables = {variable["name"]: variable.get("value", "") for variable in server.get("env", ())}
    return str(variables.get("MLSERVER_MODEL_NAME", service.name))
