"""Gives an LLMInferenceService another server, on a machine that lacks vLLM."""

from collections.abc import Callable

from msgspec.structs import replace

from slipway.api.llm import LLM_RUNTIME
from slipway.errors import BlockedError
from slipway.kube.objects import Workload
from slipway.local.model_servers import ServerNeeds, needs_of
from slipway.planning.observed import Observed
from slipway.serving.llm.configs import combine_configs
from slipway.serving.llm.pods import written_server
from slipway.serving.runtimes import find_runtime

_STAND_IN = "slipway-transformers"


def with_installed_server(
    workload: Workload, observed: Observed, note: Callable[[str], None], reason: str
) -> Workload:
    """Raises BlockedError, with this reason, if no server on this machine could load the model."""
    metadata = workload.metadata
    combined = combine_configs(workload, observed)
    has_own_server = combined.has_own_preset or "command" in written_server(combined.spec.template)
    if LLM_RUNTIME.key in metadata.annotations or has_own_server or ServerNeeds("vllm").are_met():
        return workload
    runtime = find_runtime(_STAND_IN, metadata.namespace, observed)
    needs = needs_of(runtime, "vLLM") if runtime and runtime.runs_locally else None
    if needs is None or not needs.are_met():
        remedies = ["run `pip install vllm`", needs.how_to_install if needs else "", "add --containers"]
        cause = "vLLM is not installed on this machine"
        raise BlockedError(("spec", "model"), cause, ", or ".join(filter(None, remedies)), reason)
    note(f"{metadata.name} gets the runtime {_STAND_IN}, since vLLM is not installed here")
    if combined.spec.worker is not None or combined.spec.model.lora.adapters:
        note("that runtime has no workers and no adapters")
    annotations = metadata.annotations | {LLM_RUNTIME.key: _STAND_IN}
    return replace(workload, metadata=replace(metadata, annotations=annotations))
