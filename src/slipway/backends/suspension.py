"""Whether a workload has been told to stop, and who has the say in that."""

from typing import Any

from slipway.api.kubeflow import KUEUE_LABEL
from slipway.kube.objects import Json, Workload, to_json
from slipway.registry.kinds import KINDS


def is_suspended(workload: Workload) -> bool:
    """Whether its spec says so. Its status may not have caught up."""
    return _already_has(to_json(workload), KINDS[workload.kind].suspension(workload, True))


def is_stopped(workload: Workload) -> bool:
    """A job in a queue is suspended too, but only until its turn comes."""
    return is_suspended(workload) and not queue_of(workload)


def queue_of(workload: Workload) -> str:
    """Return a job's Kueue queue. Kueue would undo the suspension of a job, but not the stop of a model."""
    return "" if KINDS[workload.kind].long_running else workload.metadata.labels.get(KUEUE_LABEL, "")


def _already_has(fields: Any, patch: Json | Any) -> bool:
    """Whether the fields already have every value that the merge patch would set."""
    if isinstance(patch, dict):
        return isinstance(fields, dict) and all(
            _already_has(fields.get(key), each) for key, each in patch.items()
        )
    return str(fields).lower() == str(patch).lower()
