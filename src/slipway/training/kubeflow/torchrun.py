"""Tells torchrun how many processes to start when all of a job's pods share one machine's cores."""

from slipway.kube.gpus import gpus_of
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.planning.hints import CORES_VARIABLE, DEVICES_VARIABLE, PROCESSES_VARIABLE
from slipway.training.gang.containers import env_entry

_PROCESS_COUNT = "PET_NPROC_PER_NODE"


def share_cores(pod_spec: Json) -> None:
    """Replace `auto`, `cpu` and `gpu` with numbers, in each container that has torchrun's variable.

    Left to itself, torchrun would start a process for each core of the machine, in every replica.
    """
    for _, container in containers_of(pod_spec):
        env = container.get("env", [])
        counts = [variable for variable in env if variable["name"] == _PROCESS_COUNT]
        for count in counts:
            if count.get("value") in ("auto", "gpu") and gpus_of(container):
                count["value"] = f"$({DEVICES_VARIABLE})"
            elif count.get("value") == "auto":
                count["value"] = "1"
            elif count.get("value") == "cpu":
                count["value"] = f"$({CORES_VARIABLE})"
        if counts:
            container["env"] = [*env, env_entry(PROCESSES_VARIABLE, f"$({_PROCESS_COUNT})")]
