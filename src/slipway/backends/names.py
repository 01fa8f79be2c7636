"""The names that users type for workloads, and the order in which replicas' names are shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slipway.errors import UserError, closest
from slipway.kube.objects import Workload
from slipway.registry.kinds import KINDS, SERVING_KINDS


class NoSuchWorkloadError(UserError):
    """A name matches nothing where it was looked for."""


class Name(NamedTuple):
    """A workload as a user names it: NAME, or KIND/NAME as for kubectl."""

    # Empty if the user gave none.
    kind: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Name":
        written_kind, _, name = text.rpartition("/")
        spellings = {kind.short_name: kind.resource.kind for kind in SERVING_KINDS.values()}
        for kind in KINDS.values():
            spellings[kind.resource.kind.lower()] = kind.resource.kind
            spellings[kind.resource.plural] = kind.resource.kind
        without_group = written_kind.lower().partition(".")[0]
        if written_kind and without_group not in spellings:
            raise UserError(f"{written_kind!r} is not one of Slipway's kinds: {', '.join(KINDS)}")
        return cls(spellings.get(without_group, ""), name)

    def matches(self, workload: Workload) -> bool:
        return workload.metadata.name == self.name and self.kind in ("", workload.kind)

    def pick(
        self,
        workloads: Sequence[Workload],
        where: str,
        id_of: Callable[[Workload], str] | None = None,
        noun: str = "workload",
    ) -> Workload:
        """Return the last workload that matches. `where` tells a user, in the error, where we looked.

        If none has the name, it may be the ID that `id_of` gives to one of them.
        """
        matches = [workload for workload in workloads if self.matches(workload)]
        if not matches and id_of and self.name:
            matches = [
                each for each in workloads if id_of(each) == self.name and self.kind in ("", each.kind)
            ]
        if not matches:
            other_names = {workload.metadata.name for workload in workloads} - {self.name}
            near = closest(self.name, other_names)
            remedy = f"did you mean {near!r}?" if near else "`slipway list` shows what there is"
            raise NoSuchWorkloadError(
                f"there is no {self.kind or noun} named {self.name!r} {where}; {remedy}"
            )
        kinds = sorted({workload.kind for workload in matches})
        if len(kinds) > 1:
            choices = " or ".join(f"{kind}/{self.name}" for kind in kinds)
            raise UserError(f"{self.name!r} is ambiguous; write {choices}")
        return matches[-1]


def only_services(workloads: Sequence[Workload]) -> list[Workload]:
    return [workload for workload in workloads if workload.kind in SERVING_KINDS]


def replica_order(name: str) -> tuple[str, int, str]:
    """A key that sorts pods' names by role and then by index, so that worker-2 comes before worker-10."""
    return name.rstrip("0123456789"), len(name), name
