"""How long a job stays after its end, by its annotation or by the operator's default."""

import re
from collections.abc import Iterator

from slipway.api.annotations import NO_LIMIT, TTL, check_annotations, seconds_in
from slipway.errors import Problem
from slipway.kube.objects import CLAIM, Workload
from slipway.planning.observed import Observed


def time_to_live(workload: Workload, observed: Observed) -> int | None:
    """The seconds from the job's end to its deletion. None if it is to stay."""
    written = workload.metadata.annotations.get(TTL.key)
    if written is None and _takes_the_default(workload, observed):
        written = observed.settings.job_defaults.get(TTL.key)
    # A mistyped value does not fall back on the default, since its author may have meant a longer time.
    if written is None or written == NO_LIMIT or not re.fullmatch(TTL.pattern, written):
        return None
    return seconds_in(written) or 0


def _takes_the_default(workload: Workload, observed: Observed) -> bool:
    if workload.metadata.controller:
        # Its owner decides when it goes. Katib, for one, runs a job again that it finds missing.
        return False
    # Its claims would go with it, and may hold the only copy of what it has trained.
    return not observed.children.get(CLAIM)


def check_late_edit(workload: Workload) -> Iterator[Problem]:
    """Warn of a bad time to live on a job that has ended, and is otherwise checked no longer."""
    own = {key: value for key, value in workload.metadata.annotations.items() if key == TTL.key}
    for problem in check_annotations(own, [TTL]):
        yield Problem(problem.path, f"{problem.cause}, so the job is kept", problem.remedy, warning=True)
