"""LLMInferenceServices and their configs, as small as a test needs them."""

import yaml

from tests.examples import EXAMPLES

OPEN = {"security.opendatahub.io/enable-auth": "false"}


def llm_service(name="chat", *, annotations=None, version="v1alpha2", **spec):
    """It says that it is open, since that is not the default where Open Data Hub's kinds are known."""
    return {
        "apiVersion": f"serving.kserve.io/{version}",
        "kind": "LLMInferenceService",
        "metadata": {"name": name, "annotations": OPEN | (annotations or {})},
        "spec": {"model": {"uri": "hf://owner/model", "name": "owner/model"}} | spec,
    }


def llm_config(name, *, namespace=None, version="v1alpha2", **spec):
    return {
        "apiVersion": f"serving.kserve.io/{version}",
        "kind": "LLMInferenceServiceConfig",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": spec,
    }


def main(**fields):
    """A pod spec that has only the server's container."""
    return {"containers": [{"name": "main", **fields}]}


def refs(*names):
    return [{"name": name} for name in names]


def two_stages(image=None):
    """The service and the ConfigMap of the example."""
    service, program = yaml.safe_load_all((EXAMPLES / "two-stages.yaml").read_text())
    for pod in ("template", "worker"):
        (container,) = service["spec"][pod]["containers"]
        container["image"] = image or container["image"]
    return service, program
