"""What the words of a line say about it. Other programs' output offers nothing else to go by."""

import re
from enum import Enum, auto
from typing import Any

import re2

# Every pattern here is tried on the start of a line only, which bounds its cost.
_SHORT = 200
_LONG = 700


class Meaning(Enum):
    """What an error says of the process that reported it."""

    OWN_ERROR = auto()
    # It lost a connection or was told to stop. That may have been a peer's doing, or anything else's.
    DOUBTFUL = auto()
    # It gave up waiting for its peers.
    TIMEOUT = auto()
    # A peer failed or went away.
    ECHO = auto()


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


def _phrases(*patterns: str) -> Any:
    """RE2 looks for many phrases in one pass, however the text repeats itself."""
    return re2.compile("|".join(patterns).encode())


_TIMEOUT = _phrases(
    # Gloo, and PyTorch's barrier.
    r"timed out waiting \d+ms for",
    r"failed to pass monitoredbarrier",
    r"application timeout caused pair closure",
    # PyTorch's watchdog for NCCL.
    r"collective operation timeout",
    r"before timing out",
    r"watchdog got stuck",
    # PyTorch's store and rendezvous.
    r"waiting for clients",
    r"socket has timed out",
    r"socket timeout",
    r"wait timeout after",
    r"store based barrier",
    r"rendezvoustimeouterror",
    # The coordination service of TensorFlow and JAX.
    r"barrier timed out",
    r"deadline_exceeded.*(?:coordinat|barrier|getkeyvalue|registertask)",
    r"collective has timed out",
)
_ECHO = _phrases(
    r"connection closed by (?:remote )?peer",
    r"gloo.*(?:reset by peer|broken pipe|connection refused|read error|socket closed)",
    r"connectfullmesh failed",
    # NCCL.
    r"ncclremoteerror",
    r"remote process exited",
    r"nccl communicator was aborted",
    r"nccl.*(?:reset by peer|connection refused|connection abort)",
    r"observed flight recorder dump signal",
    r"received a dump signal",
    # PyTorch's store and rendezvous.
    r"distnetworkerror.*(?:reset by peer|broken pipe|failed to recv|was likely closed)",
    r"rendezvous(?:connection|closed)error",
    r"store->get\(",
    # TensorFlow and JAX.
    r"collective ops is aborted by",
    r"error reported from /job:",
    r"unavailableerror.*(?:/job:|socket closed|reset by peer|failed to connect)",
    r"coordination ?service",
    r"distributed service detected fatal errors",
    r"stopped sending heartbeats",
    r"shutdown barrier",
    # Horovod and Open MPI.
    r"horovod has been shut down",
    r"mpi_err_proc_(?:failed|aborted)",
)
_DOUBTFUL = _phrases(
    r"connection ?(?:reset|refused|aborted|closed|lost|error)",
    r"broken ?pipe",
    r"^eoferror$",
    r"lost (?:the |its )?(?:connection|contact)",
    r"\bpeer\b",
    r"signalexception",
    r"sigterm",
    r"killed by signal: terminated",
    r"^terminated$",
    r"^keyboardinterrupt",
)
# Peers do not talk to each other through these.
_OTHER_SERVICE = _phrases(r"https?(?:://|connection)", r"^(?:urllib|requests|botocore|psycopg|redis|pymongo)")
# How programs put it in their own words when a collective fails.
_BLAMES_OTHERS = re.compile(
    r"collective|all.?(?:reduce|gather)|barrier|communicat"
    r"|\b(?:an)?other (?:rank|worker|process|node|replica)"
)
_WAIT = re.compile(r"(?:waiting |timeout\(ms\)=|monitoredbarrier in |after )(\d{1,9}) ?(ms|s)?")

_STEP = re.compile(r"\b(?:step|epoch|iter|iteration|batch|round|it)\b[ :=#\[']{1,4}\d{1,12}")
_PROGRESS = _any_of(
    _STEP.pattern,
    r"\bloss'?[ :=]{1,3}\d",
    r"\d%\|",
    r"\d/\d{1,9} [\[━]",
)
_CARRYING_ON = re.compile(
    r"\b(?:retrying|skipping|skipped|continuing|ignoring|falling back|fallback|resuming|recovered"
    r"|will retry|carrying on)"
)
_COMPLAINT = re.compile(
    r"error\b|exception\b|\b(?:fatal|critical|panic|fail(?:ed|ure|s)?|abort(?:ed|ing)?|cannot|can't|couldn't"
    r"|unable|invalid|illegal|missing|denied|refus(?:ed|ing)|unknown|unsupported|unrecognized|unexpected"
    r"|expected|required?|requires|must|not|no|nan|diverged|corrupt(?:ed)?|empty|exceed(?:s|ed)|mismatch"
    r"|out of|too (?:many|few|large|small|long)|giving up|timed out|bad|wrong|lost)\b"
)
_WARNING = re.compile(r"warn(?:ing)?\b|\binfo\b|\bdebug\b")
# What libraries write as a process ends, or all the time.
_NOISE = _any_of(
    r"\s",
    r"$",
    # Python programs that log with absl use this form too, and theirs is no noise.
    r"\[?[IWE]\d{3,4} \d\d:\d\d(?![^\]]{0,120}\.py:\d)",
    r"[IWE]\d{3,4} \d\d:\d\d[^\]]{0,200}torch/",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{1,9}: [IWE] ",
    r"\[[IWE] \w{1,50}\.cpp",
    r"wandb:",
    r"Failed to add the host to the list of known hosts",
    r"frame #\d",
    r"Exception raised from ",
    r"Exception ignored ",
    r"Extension modules: ",
    r"WARNING\b",
    r"\S{1,200}:\d{1,6}: \w{0,40}Warning: ",
    r"\S{1,100} \[\d{1,3}\] NCCL INFO ",
    r"\[[\w.-]{1,100}:\d{1,8}\] ",
    r"\*\*\* ",
    r"[-=]{10}",
)
# The name of a temporary file, a date, a time of day, a process id and an address in memory.
_INCIDENTAL = _any_of(
    r"\btmp\w{8}\b",
    r"\d{4}-\d\d-\d\d",
    r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?",
    r"\bpid(?:\(s\))?[ :=]{1,2}\d{1,9}",
    r"\b0x[0-9a-f]{6,16}",
)


def without_incidentals(error: str) -> str:
    """The same each time that a program fails in the same way."""
    return _INCIDENTAL.sub("", error)


def meaning_of(error: str) -> Meaning:
    words = error[:_LONG].lower().encode(errors="replace")
    if _TIMEOUT.search(words):
        return Meaning.TIMEOUT
    if _ECHO.search(words):
        return Meaning.ECHO
    if _DOUBTFUL.search(words) and not _OTHER_SERVICE.search(words):
        return Meaning.DOUBTFUL
    return Meaning.OWN_ERROR


def meaning_of_last_words(text: str) -> Meaning:
    meaning = meaning_of(text)
    if meaning is Meaning.OWN_ERROR and _BLAMES_OTHERS.search(text[:_SHORT].lower()):
        return Meaning.DOUBTFUL
    return meaning


def seconds_waited(timeout: str) -> float | None:
    found = _WAIT.search(timeout[:_LONG].lower())
    if found is None:
        return None
    return int(found[1]) if found[2] == "s" else int(found[1]) / 1000


def is_noise(text: str) -> bool:
    return _NOISE.match(text) is not None


def says_it_carries_on(text: str) -> bool:
    return _CARRYING_ON.search(text[:_SHORT].lower()) is not None


def shows_work(text: str) -> bool:
    """Whether the process that wrote this was still going about its business."""
    words = text[:_SHORT].lower()
    if _CARRYING_ON.search(words):
        return True
    return _PROGRESS.search(words) is not None and not _COMPLAINT.search(words)


def step_in(text: str) -> tuple[str, ...]:
    """Such as ("epoch 1", "step 20"). Ranks that are at one step agree on it."""
    return tuple(_STEP.findall(text[:_SHORT].lower()))


def is_complaint(text: str) -> bool:
    """Whether a program's last line reads like its reason for ending."""
    words = text[:_SHORT].lower()
    if _WARNING.search(words[:60]) or _CARRYING_ON.search(words):
        return False
    return _COMPLAINT.search(words) is not None or meaning_of(text) is not Meaning.OWN_ERROR
