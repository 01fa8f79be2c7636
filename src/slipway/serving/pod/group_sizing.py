"""Turns the parallel sizes of an InferenceService's `workerSpec` into a number of pods and their GPUs."""

import math
from typing import NamedTuple

from slipway.errors import BlockedError, FieldPath


class GroupSizing(NamedTuple):
    """How many pods serve one copy of the model, with the leader, and how many GPUs each has."""

    pods: int
    leader_gpus: int
    worker_gpus: int


def size_by_stage(pipeline: int, tensor: int) -> GroupSizing:
    """For vLLM's `mp` backend: each stage of the pipeline is one pod."""
    return GroupSizing(pipeline, tensor, tensor)


def size_by_gpus(total: int, leader_asks: int, worker_asks: int, path: FieldPath) -> GroupSizing:
    """For Ray: `total` GPUs are spread as the containers ask, and one to a pod where they ask for none."""
    if not worker_asks:
        leader_gpus = leader_asks or 1
        return GroupSizing(1 + max(total - leader_gpus, 0), leader_gpus, 1)
    pods = math.ceil(total / worker_asks)
    if pods == 1 or leader_asks >= total:
        return GroupSizing(1, total, 0)
    remainder = total - worker_asks * (pods - 1)
    if 0 < leader_asks < remainder:
        cause = f"needs {total} GPUs, but the leader has {leader_asks} and the workers {total - remainder}"
        raise BlockedError(path, cause, f"give the model's container {remainder} GPUs")
    return GroupSizing(pods, leader_asks or remainder, worker_asks)
