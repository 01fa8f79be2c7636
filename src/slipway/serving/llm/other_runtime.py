"""Puts a serving runtime in the place of an LLMInferenceService's vLLM."""

import re
import shlex
from collections.abc import Iterator

from slipway.api.kserve import ModelFormat, ModelSpec
from slipway.api.llm import LLM_CONTAINER
from slipway.errors import BlockedError, Problem
from slipway.kube.merging import PROBES
from slipway.kube.objects import Json
from slipway.planning.observed import Observed
from slipway.serving.inference_service import ServedModel
from slipway.serving.llm.configs import CombinedSpec
from slipway.serving.llm.pods import LlmPods, written_server
from slipway.serving.llm.vllm import shell_text
from slipway.serving.runtimes import find_runtime

# These describe the server that is replaced.
_REPLACED_FIELDS = ("name", "image", "command", "ports", *PROBES)
# A name goes into a runtime's flags and scripts as it is.
_PLAIN_NAME = re.compile(r"[\w./:@+=-]+")


def on_runtime(name: str, combined: CombinedSpec, namespace: str, observed: Observed) -> LlmPods:
    """The runtime need not exist. Whoever builds the pod then says so."""
    spec = combined.spec
    if not _PLAIN_NAME.fullmatch(spec.model.name):
        cause = f"cannot be given to the runtime {name}"
        raise BlockedError(("spec", "model", "name"), cause, "use letters, digits and . / : @ + = - _")
    runtime = find_runtime(name, namespace, observed)
    formats = runtime.options.supported_model_formats if runtime else ()
    model = ModelSpec(ModelFormat(formats[0].name if formats else "vLLM"), runtime=name)

    pod = spec.template or {}
    written = written_server(pod)
    container = {key: value for key, value in written.items() if key not in (*_REPLACED_FIELDS, "args")}
    # The arguments of a command of the user's own would mean nothing to another.
    if "command" not in written:
        container["args"] = _arguments(written)
    sidecars = [each for each in pod.get("containers", ()) if each.get("name") != LLM_CONTAINER]
    served = ServedModel(("spec", "template"), container, model, served_name=spec.model.name)
    return LlmPods(pod | {"containers": sidecars}, served=served, warnings=list(_left_out(name, combined)))


def _arguments(server: Json) -> list[str]:
    """The words that vLLM would have been given, once a shell had read them."""
    try:
        return shlex.split(shell_text(server))
    except ValueError as error:
        cause = f"the server's arguments cannot be read: {str(error).lower()}"
        raise BlockedError(("spec", "template"), cause, "quote them as for a shell") from None


def _left_out(name: str, combined: CombinedSpec) -> Iterator[Problem]:
    spec = combined.spec
    unused = {
        ("spec", "worker"): spec.worker is not None,
        ("spec", "parallelism"): bool(combined.fields.get("parallelism")),
        ("spec", "model", "lora"): bool(spec.model.lora.adapters),
    }
    for path in filter(unused.get, unused):
        yield Problem(path, f"has no effect on the runtime {name}", "use vLLM for it", warning=True)
