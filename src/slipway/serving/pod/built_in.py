"""Makes a built-in runtime's defaults give way to what the service, or the cluster, says."""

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
    """By name, what the user wrote of the containers of a predictor that has a runtime."""
    written = {each.get("name", ""): each for each in service.predictor.pod.get("containers", ())}
    if service.served:
        written[MAIN_CONTAINER] = service.served.container
    return written


def adapt_built_in(
    service: InferenceService, runtime: ServingRuntime | None, pod: Json, observed: Observed
) -> None:
    if runtime is None or not is_built_in(runtime):
        return
    ours = runtime.containers
    written = written_containers(service)
    for container in pod["containers"]:
        name = container.get("name", "")
        if name not in ours:
            continue
        users = written.get(name, {})
        defaults = dict(ours[name].get("securityContext", {}))
        if assigns_users(observed.lookup):
            defaults.pop("runAsUser", None)
        container["securityContext"] = under_the_users_choices(
            defaults, users.get("securityContext", {}), pod
        )
        if not observed.backend.runs_images:
            _drop_account(container, users)
    _probe_the_served_model(service, pod["containers"][0])


def _drop_account(container: Json, users: Json) -> None:
    unwanted = set(_ACCOUNT_VARIABLES) - {each["name"] for each in users.get("env", ())}
    container["env"] = [each for each in container.get("env", ()) if each["name"] not in unwanted]


def _probe_the_served_model(service: InferenceService, server: Json) -> None:
    """A probe for the model of the service's name would never pass on a server that was told of others."""
    name = _served_name(service, server)
    for target in probe_targets(server):
        if target.get("path") == f"/v2/models/{service.name}/ready":
            target["path"] = f"/v2/models/{name}/ready" if name else "/v2/health/ready"


def _served_name(service: InferenceService, server: Json) -> str:
    """Empty if the server has several models, or none at first."""
    words = [part for word in server.get("args", ()) for part in word.split("=", 1)]
    following = dict(zip(words, [*words[1:], ""], strict=False))
    if "--config_path" in following:
        return ""
    if "--model_name" in following:
        return str(following["--model_name"])
    if not sources_of(service, service.predictor, server):
        return ""
    variables = {each["name"]: each.get("value", "") for each in server.get("env", ())}
    return str(variables.get("MLSERVER_MODEL_NAME", service.name))
