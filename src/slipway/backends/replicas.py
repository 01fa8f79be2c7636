"""The names that users type for replicas."""

from collections.abc import Iterable

from slipway.backends.names import replica_order
from slipway.errors import UserError

_MAX_NAMES_SHOWN = 8


def short_name(replica: str, workload_name: str) -> str:
    """Return a pod's name without its workload's, as in worker-1."""
    return replica.removeprefix(f"{workload_name}-")


def pick_replica(typed: str, workload_name: str, replicas: Iterable[str]) -> str:
    """Return the pod that `typed` stands for, or raise a UserError that lists the choices.

    It may be a pod's name, or the end of one from a dash on. A TrainJob's pod NAME-node-0-1 is also node-1.
    """
    names = sorted(set(replicas), key=replica_order)
    wanted = typed.strip().lower()
    exact = [name for name in names if wanted in (name, short_name(name, workload_name))]
    by_role = [name for name in names if _role_and_index(short_name(name, workload_name)) == wanted]
    by_end = [name for name in names if name.endswith(f"-{wanted}")]
    matches = exact or by_role or by_end
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UserError(f"{typed!r} is ambiguous; write one of {listed(matches, workload_name)}")
    choices = f"there are {listed(names, workload_name)}" if names else "there is none"
    raise UserError(f"found no replica {typed!r} of {workload_name}; {choices}")


def listed(replicas: Iterable[str], workload_name: str) -> str:
    """Name the first few replicas by their short names, and count the rest."""
    names = [short_name(replica, workload_name) for replica in replicas]
    shown = ", ".join(names[:_MAX_NAMES_SHOWN])
    more = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def _role_and_index(name: str) -> str:
    """Leave out the index of the Job, which a TrainJob's pods have between their role and their own."""
    role, _, index = name.rpartition("-")
    return f"{role.removesuffix('-0')}-{index}"
