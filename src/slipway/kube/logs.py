"""Where a log comes from."""

from typing import NamedTuple

LAST_LINES = 15


class LogSource(NamedTuple):
    """One container of one pod, whose log can be read."""

    pod: str
    container: str
    # Whether the pod has other containers that its lines could be taken for.
    ambiguous: bool = False

    def __str__(self) -> str:
        return f"{self.pod}/{self.container}" if self.ambiguous else self.pod
