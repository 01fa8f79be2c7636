"""How `slipway why` tells for how long the replicas of a running job have been silent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from slipway.backends.names import replica_order
from slipway.backends.replicas import listed, short_name
from slipway.backends.silence import Silence
from slipway.cli.console import printable, replica_line
from slipway.kube.durations import duration
from slipway.kube.objects import Json
from slipway.output.screen import shortened

# Replicas are told of together if their silences differ by no more than either of these.
_CLOSE_SECONDS = 5
_CLOSE_SHARE = 0.1
# A shorter pause between two lines is no silence.
_BUSY_SECONDS = 5
_WORTH_A_HINT_SECONDS = 30
_MAX_GROUPS = 10
_LONGEST_LINE = 600


def describe_silences(silences: Sequence[Silence]) -> list[Json]:
    return [
        {"replica": each.replica, "seconds": each.seconds, "lastLine": each.last_line, "unread": each.unread}
        for each in silences
    ]


def silence_lines(silences: Sequence[Silence], name: str) -> Iterator[str]:
    """Tell of the replicas that have been silent for longest first."""
    groups = _grouped([each for each in silences if not each.unread])
    for group in groups[:_MAX_GROUPS]:
        yield printable(_sentence(group, name))
        if last_line := group[0].last_line:
            yield f"  {replica_line(shortened(last_line, _LONGEST_LINE))}"
    if others := sum(map(len, groups[_MAX_GROUPS:])):
        yield f"{others} more wrote since."
    unread = defaultdict[str, list[str]](list)
    for each in silences:
        if each.unread:
            unread[each.unread.replace(each.replica, "POD")].append(each.replica)
    for cause, replicas in list(unread.items())[:_MAX_GROUPS]:
        yield printable(f"Nothing is known of {listed(replicas, name)}: {cause}.")
    quiet = [each for each in silences if (each.seconds or 0) >= _WORTH_A_HINT_SECONDS]
    if any(each.may_hide_a_bar for each in quiet):
        yield "A progress bar can look silent, since it reaches a cluster's log only once in 16 KB."
    if quiet:
        yield printable(f"`slipway stacks {name}` shows where each rank is.")


def _grouped(silences: Sequence[Silence]) -> list[list[Silence]]:
    groups: list[list[Silence]] = []
    for silence in sorted(silences, key=lambda each: -(each.seconds or 0)):
        group = next((group for group in groups if _are_alike(group[0], silence)), None)
        if group is None:
            groups.append([silence])
        else:
            group.append(silence)
    return groups


def _is_busy(silence: Silence) -> bool:
    return silence.last_line is not None and silence.seconds is not None and silence.seconds < _BUSY_SECONDS


def _are_alike(longer: Silence, shorter: Silence) -> bool:
    if _is_busy(longer) != _is_busy(shorter):
        return False
    if (longer.last_line is None) != (shorter.last_line is None):
        return False
    if longer.seconds is None or shorter.seconds is None:
        return longer.seconds == shorter.seconds
    return longer.seconds - shorter.seconds <= max(_CLOSE_SECONDS, longer.seconds * _CLOSE_SHARE)


def _sentence(group: Sequence[Silence], name: str) -> str:
    names = listed(sorted((each.replica for each in group), key=replica_order), name)
    verb = "has" if len(group) == 1 else "have"
    longest = group[0]
    span = duration(group[-1].seconds or 0)
    if span != duration(longest.seconds or 0):
        span += f" to {duration(longest.seconds or 0)}"
    if longest.last_line is None:
        started = "" if longest.seconds is None else f", {span} after starting"
        return f"{names} {verb} no output in the log{started}."
    whose = "Its last line" if len(group) == 1 else f"The last line of {short_name(longest.replica, name)}"
    ending = " was empty." if not longest.last_line else ":"
    state = "just written" if _is_busy(longest) else f"been silent for {span}"
    return f"{names} {verb} {state}. {whose}{ending}"
