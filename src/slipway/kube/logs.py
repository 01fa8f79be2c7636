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


def message_lines(termination_message: str) -> list[str]:
    """Split a message that may be the raw end of a log. A progress bar leaves only its last state."""
    # A line that ends by moving the cursor up is a nested bar, which was about to be drawn again.
    lines = (line for line in termination_message.strip("\r\n").split("\n") if not line.endswith("\x1b[A"))
    return [line.rstrip("\r\b").rpartition("\r")[2] for line in lines] if termination_message else []
