import pytest

from slipway.kube.gpus import NVIDIA, gpus_of


@pytest.mark.parametrize(
    ("limits", "count", "from_nvidia"),
    [
        ({"cpu": 8}, 0, 0),
        ({"nvidia.com/gpu": "0"}, 0, 0),
        ({"nvidia.com/gpu": "2", "nvidia.com/gpumem": 3000}, 2, 2),
        ({"nvidia.com/mig-1g.5gb": 1}, 1, 1),
        ({"amd.com/gpu": 4}, 4, 0),
        ({"gpu.intel.com/i915": 1, "gpu.intel.com/millicores": 500}, 1, 0),
        ({"volcano.sh/vgpu-number": 2, "volcano.sh/vgpu-memory": 1024}, 2, 0),
    ],
)
def test_devices_are_counted_and_amounts_of_a_device_are_not(limits, count, from_nvidia):
    container = {"resources": {"limits": limits}}
    assert (gpus_of(container), gpus_of(container, NVIDIA)) == (count, from_nvidia)
