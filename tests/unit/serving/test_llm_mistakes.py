"""Warnings for an LLMInferenceService that is valid, and would never answer."""

import pytest

from tests.llm_builders import llm_service, main, refs
from tests.unit.serving.planning import planned, warnings_of


def gpus(count):
    return {"resources": {"limits": {"nvidia.com/gpu": count}}}


WHOLE = main(image="own:1", args=["--max-model-len=64"], **gpus(2))
MISTAKES = {
    "the container vllm runs beside": {
        "template": {"containers": [{"name": "vllm", "image": "a", **gpus(1)}]}
    },
    "leaves '{image:' of the JSON": {"template": main(args=["--limit-mm-per-prompt", '{"image": 2}'])},
    "a quote is not closed": {"template": main(env=[{"name": "VLLM_ADDITIONAL_ARGS", "value": "--a 'b"}])},
    "has --port 8080": {"template": main(args=["--port", "8080"])},
    "puts 4 ranks in the pod, and it asks for 2": {
        "template": WHOLE,
        "parallelism": {"tensor": 2, "pipeline": 2},
    },
    "lacks the leader's image, GPUs, arguments": {
        "template": WHOLE,
        "worker": {},
        "parallelism": {"pipeline": 2},
    },
    "is a path, which only a local run can read; for Hugging Face, write hf://a/b": {"model": {"uri": "a/b"}},
    "is a model's web page": {"model": {"uri": "https://huggingface.co/a/b"}},
}
SOUND = [
    {"template": main(args=["--port=8000", "--limit-mm-per-prompt", """'{"image": 2}'"""])},
    {"template": main(command=["own"], args=["--port=8080", '{"image": 2}'])},
    {"template": WHOLE, "worker": WHOLE, "parallelism": {"tensor": 2, "pipeline": 2}},
    {"model": {"uri": "https://huggingface.co/a/b/resolve/main/model.gguf"}},
]


@pytest.mark.parametrize(("said", "spec"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_gets_one_warning(said, spec):
    (warning,) = warnings_of(planned(llm_service(**spec)))
    assert said in warning


def test_nobody_is_told_to_create_one_of_kserves_presets():
    assert "presets are built in" in planned(llm_service(baseRefs=refs("kserve-config-llm-template"))).message


@pytest.mark.parametrize("spec", SOUND)
def test_its_correction_gets_none(spec):
    assert warnings_of(planned(llm_service(**spec))) == []
