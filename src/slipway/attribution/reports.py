"""Finds the tracebacks and the messages of fatal errors in output that several processes may share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from slipway.attribution.lines import OutputLine, seconds_between
from slipway.attribution.model import TRACEBACK
from slipway.attribution.wording import shows_work

# The lines of one message are written at once.
_SAME_MESSAGE_SECONDS = 0.1
_SAME_TRACEBACK_SECONDS = 2
# The cause is among the last reports, unless this many processes failed after it.
_MAX_REPORTS = 24

# After a traceback's frames, any class will do.
_ANY_EXCEPTION = re.compile(r"(?:(?:[\w<>]{1,60}\.){1,12}\w{1,80}|_?[A-Z]{1,12}[a-z]\w{0,200})(?::(?: |$)|$)")
_EXCEPTION = re.compile(r"[\w.]{1,200}(?:Error|Exception)(?::(?: |$)|$)")
# How Open MPI and MPICH begin when a call fails and errors are fatal, as they are by default in C.
MPI_CALL_FAILED = re.compile(
    r"(?:\[[\w.-]{1,100}:\d{1,8}\] )?\*\*\* (?P<open_mpi>An error occurred in |The MPI_\w{1,40}\(\) function)"
    r"|(?:Abort\(.{1,100}: )?Fatal error in (?:P?MPI|internal)_"
)
_FATAL = re.compile(
    r"terminate called |Fatal Python error: |panic: |LLVM ERROR: |OMP: Error "
    r"|\[?F\d{3,4} \d\d:\d\d|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{1,9}: F "
    r"|\[E\d{0,4} [^\]]{0,80}ProcessGroupNCCL\.cpp:\d{1,6}\] "
    r".{0,120}(?:Watchdog caught|dump signal|got stuck)"
    r"|(?:\S{1,200}: line \d{1,6}: {1,8}\d{1,8} )?"
    r"(?:Segmentation fault|Bus error|Illegal instruction|Killed(?:$|  ))"
    r"|double free or corruption|(?:free|malloc|munmap_chunk)\(\): "
)
_DIRECT_CAUSE = "The above exception was the direct cause"
_LINKS = ("During handling of the above exception", _DIRECT_CAUSE)
# Python goes on after these.
_ASIDES = ("Exception ignored ", "--- Logging error ---", "Error in atexit")
# The headings of threading, of multiprocessing and of asyncio. The first may stand behind a progress bar.
_BACKGROUND = re.compile(r"Exception in (?:thread|background) |^Process \S{1,100}:$|^future: <Task finished")
_NESTED = ("Original Traceback", "-- Process ")
_RUNPY_FRAME = "in _run_module_as_main"
_OUTERMOST_FRAMES = ("in <module>", _RUNPY_FRAME)
_FRAME = '  File "'


@dataclass
class ErrorReport:
    """A traceback with those chained to it, or a fatal error's message. Numbers are positions of lines."""

    positions: list[int] = field(default_factory=list)
    # Each exception's line and the rest of its message, in the order printed.
    messages: list[list[str]] = field(default_factory=list)
    error_position: int = 0
    is_traceback: bool = False
    # An exception that nothing caught has passed through the program's outermost frame.
    reaches_top: bool = False
    # No `try` of the program's lies outside the frame that `python -m` adds.
    passes_runpy: bool = False
    is_aside: bool = False
    # It ended a thread or a child process, and not the program.
    in_background: bool = False
    has_direct_cause: bool = False
    in_frames: bool = False
    awaits_first_frame: bool = False
    awaits_traceback: bool = False
    # The next traceback is another process's, quoted in this exception's message.
    quotes: bool = False
    # The width at which its message was broken into lines, if it was.
    wrapped_at: int = 0


def find_reports(lines: Sequence[OutputLine], skipped: set[int]) -> list[ErrorReport]:
    reports = []
    open_reports: dict[int | None, ErrorReport] = {}
    for position, line in enumerate(lines):
        if position in skipped:
            continue
        report = open_reports.get(line.rank)
        if report and _extend(report, lines, position):
            continue
        if started := _start(lines, position):
            reports.append(started)
            open_reports[line.rank] = started
        elif report and not report.in_frames:
            del open_reports[line.rank]
    return [report for report in reports if report.messages][-_MAX_REPORTS:]


def _start(lines: Sequence[OutputLine], position: int) -> ErrorReport | None:
    text = lines[position].text
    if text.endswith(TRACEBACK):
        report = ErrorReport([position], is_traceback=True, in_frames=True, awaits_first_frame=True)
        before = lines[position - 1].text if position > 0 else ""
        report.is_aside = before.startswith(_ASIDES)
        report.in_background = _BACKGROUND.search(before) is not None
        return report
    if text.startswith(_FRAME):
        # A syntax error has no heading, and that of a long traceback may not have been read.
        return ErrorReport([position], is_traceback=True, reaches_top=True, in_frames=True)
    if frames := _frames_in_box(lines, position):
        width = len(lines[position - 1].text)
        return ErrorReport([*frames, position], [[text]], error_position=position, wrapped_at=width)
    if _is_error(text):
        return ErrorReport([position], [[text]], error_position=position)
    return None


def _frames_in_box(lines: Sequence[OutputLine], position: int) -> list[int]:
    """Rich draws the frames in a box above the exception's line, with much code around each."""
    is_below_box = position > 0 and lines[position - 1].text.startswith("╰─")
    if not is_below_box or not _ANY_EXCEPTION.match(lines[position].text):
        return []
    frames: list[int] = []
    for each in reversed(range(position - 1)):
        text = lines[each].text
        if text.startswith("╭─"):
            return frames[::-1] if "Traceback" in text else []
        if not text.startswith("│"):
            break
        if not text.startswith(("│  ", "│ │", "│ ╭", "│ ╰")):
            frames.append(each)
    return frames[::-1]


def _is_error(text: str) -> bool:
    return bool(_EXCEPTION.match(text) or _FATAL.match(text) or MPI_CALL_FAILED.match(text))


def _extend(report: ErrorReport, lines: Sequence[OutputLine], position: int) -> bool:
    """Adds the line to the report if it belongs there."""
    line = lines[position]
    pause = seconds_between(lines[report.positions[-1]].time, line.time)
    if pause > _SAME_TRACEBACK_SECONDS:
        return False
    if report.in_frames:
        belongs = _extend_frames(report, line.text, position)
    else:
        belongs = _extend_message(report, line.text, pause)
    if belongs:
        report.positions.append(position)
    return belongs


def _extend_frames(report: ErrorReport, text: str, position: int) -> bool:
    # The exceptions of a group are drawn in a box.
    if text.startswith("  | "):
        text = text[4:]
    if report.awaits_first_frame and text.startswith(_FRAME):
        report.awaits_first_frame = False
        report.reaches_top |= text.endswith(_OUTERMOST_FRAMES)
        report.passes_runpy |= text.endswith(_RUNPY_FRAME)
    if not text or text[0].isspace() or text.endswith(TRACEBACK):
        return True
    if not _ANY_EXCEPTION.match(text) or "%|" in text:
        return False
    if report.quotes:
        report.messages.pop()
    report.messages.append([text])
    report.error_position = position
    report.in_frames = report.quotes = False
    return True


def _extend_message(report: ErrorReport, text: str, pause: float) -> bool:
    if text.startswith(_LINKS):
        report.awaits_traceback = True
        report.has_direct_cause = text.startswith(_DIRECT_CAUSE)
        return True
    if text.startswith(_NESTED):
        report.awaits_traceback = report.quotes = True
    if text.endswith(TRACEBACK) and not text.startswith(" "):
        report.in_frames = report.awaits_first_frame = report.awaits_traceback
        report.awaits_traceback = False
        return report.in_frames
    if report.awaits_traceback:
        return True
    if pause > _SAME_MESSAGE_SECONDS:
        return False
    is_indented = not text or text[0].isspace()
    if not is_indented and (text.startswith(_ASIDES) or _is_new_error(text) or shows_work(text)):
        return False
    report.messages[-1].append(text)
    return True


def _is_new_error(text: str) -> bool:
    # NCCL's own name for the error, such as ncclSystemError, is the second line of PyTorch's message.
    return _is_error(text) and not text.startswith("nccl")
