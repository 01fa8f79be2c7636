"""A service that asks for a GPU gets an image that can use one, and never does without in silence."""

import pytest

from slipway import __version__
from slipway.planning.settings import PROCESSES
from tests.builders import env_of, model, service
from tests.unit.serving.planning import deployment_of, planned, server, warnings_of

OURS = {"runtime": "slipway-transformers"}
NVIDIA = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
AMD = {"resources": {"limits": {"amd.com/gpu": 1}}}

CASES = {
    "ours on a CPU": (model("huggingface", **OURS), __version__, None),
    "ours on NVIDIA": (model("huggingface", **OURS, **NVIDIA), f"{__version__}-cuda", "required"),
    "ours on AMD": (model("huggingface", **OURS, **AMD), f"{__version__}-rocm", "required"),
    "llama.cpp on a CPU": (model("gguf"), "server-b9660", None),
    "llama.cpp on NVIDIA": (model("gguf", **NVIDIA), "server-cuda-b9660", "required"),
    "llama.cpp on AMD": (model("gguf", **AMD), "server-rocm-b9660", "required"),
    "the user's image": (model("gguf", image="mine:1", **NVIDIA), "1", "required"),
    "the user's tag": (model("gguf", runtimeVersion="server-b1", **NVIDIA), "server-b1", "required"),
    "the user's word": (
        model("gguf", env=[{"name": "SLIPWAY_GPU", "value": "wanted"}], **NVIDIA),
        "server-cuda-b9660",
        "wanted",
    ),
}


@pytest.mark.parametrize(("predictor", "tag", "need"), CASES.values(), ids=CASES)
def test_the_image_and_what_the_server_is_told(predictor, tag, need):
    made = server(service(predictor))
    told = {variable["name"]: variable.get("value") for variable in made.get("env", ())}
    assert (made["image"].rpartition(":")[2], told.get("SLIPWAY_GPU")) == (tag, need)


def test_on_one_machine_a_gpu_is_only_wanted():
    world = planned(service(model("huggingface", **OURS, **NVIDIA)), backend=PROCESSES)
    assert env_of(deployment_of(world)["spec"]["template"])["SLIPWAY_GPU"] == "wanted"


def test_a_machine_with_no_gpu_gets_the_image_for_a_cpu():
    world = planned(service(model("gguf", **NVIDIA)), has_gpus=False)
    assert deployment_of(world)["spec"]["template"]["spec"]["containers"][0]["image"].endswith(
        ":server-b9660"
    )


def test_an_accelerator_that_no_build_uses_is_warned_of():
    (warning,) = warnings_of(planned(service(model("gguf", resources={"limits": {"google.com/tpu": 1}}))))
    assert "no image that uses google.com/tpu" in warning
