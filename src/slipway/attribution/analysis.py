"""From the evidence of a job's replicas to the one whose failure caused the others'."""

from collections.abc import Sequence
from datetime import datetime

from slipway.attribution.model import Attribution, ReplicaEvidence, Suspect
from slipway.kube.logs import LAST_LINES


def attribute(evidence: Sequence[ReplicaEvidence], now: datetime) -> Attribution:
    """`now` is when the evidence was read."""
    suspects = tuple(
        Suspect(each.replica, each.container, excerpt=tuple(line.text for line in each.lines[-LAST_LINES:]))
        for each in evidence
        if each.exit_code or each.ended_from_outside
    )
    return Attribution(suspects[0]) if len(suspects) == 1 else Attribution(candidates=suspects)
