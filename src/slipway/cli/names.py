"""NAME or KIND/NAME, as typed after a command."""

from collections.abc import Sequence
from typing import NamedTuple

from slipway.errors import UserError, closest
from slipway.kube.objects import Workload
from slipway.registry.kinds import KINDS


class Name(NamedTuple):
    kind: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Name":
        written, _, name = text.rpartition("/")
        spellings = {
            word: kind for kind, each in KINDS.items() for word in (kind.lower(), each.resource.plural)
        }
        spellings["isvc"] = "InferenceService"
        kind = spellings.get(written.lower().partition(".")[0], "")
        if written and not kind:
            raise UserError(f"{written!r} is not one of Slipway's kinds: {', '.join(KINDS)}")
        return cls(kind, name)

    def pick(self, workloads: Sequence[Workload], where: str) -> Workload:
        """Return the last that matches."""
        matches = [
            each for each in workloads if each.metadata.name == self.name and self.kind in ("", each.kind)
        ]
        if not matches:
            near = closest(self.name, {each.metadata.name for each in workloads} - {self.name})
            remedy = f"did you mean {near!r}?" if near else "`slipway list` shows what there is"
            raise UserError(f"there is no {self.kind or 'workload'} named {self.name!r} {where}; {remedy}")
        if len(kinds := sorted({each.kind for each in matches})) > 1:
            raise UserError(
                f"{self.name!r} is ambiguous; write {' or '.join(f'{kind}/{self.name}' for kind in kinds)}"
            )
        return matches[-1]
