"""Which replica is blamed, in cases that no real program produces at will."""

import pytest

from slipway.attribution.analysis import MAX_CANDIDATES, attribute
from tests.unit.attribution.evidence import CLOSED, TIMED_OUT, at, replica, traceback, verdict

BAD = "ValueError: bad batch"
OTHER = "KeyError: 'label'"
RESET = "ConnectionResetError: [Errno 104] Connection reset by peer"
WEB = "requests.exceptions.ConnectionError: HTTPSConnectionPool(host='data.example', port=443)"
LINK = "\n\nDuring handling of the above exception, another exception occurred:\n\n"


def raises(name, error, seconds=10, code=1, **fields):
    return replica(name, (seconds, traceback(error)), code=code, **fields)


CASES = {
    "an echo loses even if it was written first": ([raises("a", CLOSED, 5), raises("b", BAD)], ("b", BAD)),
    "the culprit may still be running": ([raises("a", CLOSED), raises("b", BAD, code=None)], ("b", BAD)),
    "one node's clock separates two errors": ([raises("a", OTHER, 10.1), raises("b", BAD)], ("b", BAD)),
    "two nodes' clocks do not": ([raises("a", OTHER, 10.1, node="far"), raises("b", BAD)], {"a", "b"}),
    "unless by more than they can differ": (
        [raises("a", OTHER, 11, node="far"), raises("b", BAD)],
        ("b", BAD),
    ),
    "a running replica's traceback may have been handled": (
        [raises("a", OTHER, 1, code=None), raises("b", BAD)],
        ("b", BAD),
    ),
    "or, if it is a moment old, its status may be late": (
        [raises("a", OTHER, 9.8, code=None), raises("b", BAD)],
        {"a", "b"},
    ),
    "it was not if PyTorch marked it": (
        [replica("a", (1, traceback(OTHER, prefix="[rank0]: "))), raises("b", BAD)],
        ("a", OTHER),
    ),
    "work after a traceback shows that it was handled": (
        [replica("a", (1, traceback(OTHER)), (2, "step 5")), raises("b", CLOSED)],
        {"a", "b"},
    ),
    "a handled traceback is not the error of a silent exit": (
        [replica("a", (1, traceback(OTHER)), (2, "step 5"), code=1), raises("b", CLOSED, 2)],
        ("a", ""),
    ),
    "nor of a kill": ([raises("a", OTHER, code=137), raises("b", CLOSED)], ("a", "")),
    "a silent exit long before an error is the cause": (
        [replica("a", code=3, ended=5), raises("b", BAD)],
        ("a", ""),
    ),
    "one in the same second is not": ([replica("a", code=1, ended=10), raises("b", BAD, 10.5)], ("b", BAD)),
    "a crash in the same second may be": (
        [replica("a", code=139, ended=10), raises("b", BAD, 10.5)],
        {"a", "b"},
    ),
    "no peer can cause a kill for memory": (
        [replica("a", code=137, ended=10, out_of_memory=True), raises("b", BAD, 10.5)],
        ("a", ""),
    ),
    "two silent exits in one second": (
        [replica("a", code=1, ended=10), replica("b", code=1, ended=10)],
        {"a", "b"},
    ),
    "SIGTERM loses to an error": ([replica("a", code=143, ended=5), raises("b", BAD)], ("b", BAD)),
    "and beats an echo": ([replica("a", code=143, ended=10), raises("b", CLOSED)], ("a", "")),
    "a lost connection beats an echo": ([raises("a", RESET), raises("b", CLOSED)], ("a", RESET)),
    "but not while a peer is unread": ([raises("a", RESET), replica("b", unread=True)], {"a", "b"}),
    "an unread failure beats an echo": (
        [raises("a", CLOSED), replica("b", code=1, ended=10, unread=True)],
        ("b", ""),
    ),
    "and rivals an error in the same second": (
        [raises("a", BAD), replica("b", code=1, ended=10, unread=True)],
        {"a", "b"},
    ),
    "unless the job's echoes are known ones": (
        [raises("a", BAD), replica("b", code=1, ended=10, unread=True), raises("c", CLOSED)],
        ("a", BAD),
    ),
    "a peer whose node does not answer rivals an error": (
        [raises("a", BAD), replica("b", unread=True, is_overdue=True), replica("c", unread=True)],
        {"a", "b"},
    ),
    "but not one that has known echoes": (
        [raises("a", BAD), replica("b", unread=True, is_overdue=True), raises("c", CLOSED)],
        ("a", BAD),
    ),
    "echoes alone decide nothing": ([raises("a", CLOSED, 1), raises("b", CLOSED)], {"a", "b"}),
    "a job's only replica is its culprit": ([raises("a", CLOSED)], ("a", CLOSED)),
    "an error raised while handling an echo is an echo": (
        [replica("a", (1, traceback(CLOSED) + LINK + traceback(OTHER)), code=1), raises("b", BAD)],
        ("b", BAD),
    ),
    "an echo raised while handling an error does not hide it": (
        [replica("a", (11, traceback(BAD) + LINK + traceback(CLOSED)), code=1), raises("b", CLOSED)],
        ("a", BAD),
    ),
    "the only peer has finished": ([raises("a", CLOSED), replica("b", code=0, ended=10)], ("b", "")),
    "an echo in the program's own words": (
        [replica("a", (10.5, "all_reduce failed, giving up"), code=1), replica("b", code=1, ended=10)],
        ("b", ""),
    ),
    "an old complaint is not the reason for an exit": (
        [replica("a", (1, "No cache was found"), code=1, ended=60)],
        ("a", ""),
    ),
    "a web server is no peer": ([raises("a", WEB), replica("b")], ("a", WEB)),
    "a message long after a traceback and more output": (
        [replica("a", (1, traceback(OTHER)), (2, "loading"), (4, "No data"), code=1)],
        ("a", "No data"),
    ),
    "a buffer that is flushed inside a traceback": (
        [replica("a", (1, traceback(BAD).replace("\n", "\nstep 1\n", 1)), (1.01, "step 2"), code=1)],
        ("a", BAD),
    ),
    "or at exit, under python -m": (
        [replica("a", (1, traceback(BAD, "_run_module_as_main")), (2, "step 1\nstep 2"), code=1)],
        ("a", BAD),
    ),
    "absl's lines show work too": (
        [replica("a", (1, traceback(OTHER)), (2, "I0101 12:00:02.000 7 train.py:9] step 5"), code=1)],
        ("a", ""),
    ),
    "a hang shows nothing": ([replica("a", (1, "step 1")), replica("b")], set()),
    "unless one raised and cannot exit": ([replica("a"), raises("b", BAD, code=None)], ("b", BAD)),
}


@pytest.mark.parametrize(("replicas", "expected"), CASES.values(), ids=CASES)
def test_who_is_blamed(replicas, expected):
    assert verdict(*replicas) == expected


def test_an_error_that_all_replicas_have_is_counted():
    errors = [f"FileNotFoundError: No such file or directory: 'shard-{number}'" for number in range(3)]
    result = attribute([raises(f"worker-{number}", errors[number]) for number in range(3)], at(11))
    assert (result.culprit.error, result.same_on) == (errors[0], 3)
    assert attribute([raises("a", BAD), raises("b", CLOSED)], at(11)).same_on == 0


def test_a_timeout_blames_the_only_peer_if_it_was_silent():
    result = attribute([raises("a", TIMED_OUT), replica("b", (2.1, "step 1"))], at(11))
    assert (result.culprit.replica, result.timed_out.replica, result.silent) == ("b", "a", ("b",))


def test_a_timeout_blames_the_only_peer_that_did_not_wait_though_it_wrote():
    busy = replica("b", (9.9, "Validating:   6%|"))
    result = attribute([raises("a", TIMED_OUT), busy, raises("c", TIMED_OUT)], at(11))
    assert (result.culprit.replica, result.timed_out.error, result.silent) == ("b", TIMED_OUT, ())


@pytest.mark.parametrize("others", [[], [replica("c", (9, "step 2"))]])
def test_a_timeout_blames_no_peer_that_is_unread_or_one_of_several(others):
    peer = replica("b", (9, "step 2")) if others else replica("b", unread=True)
    assert attribute([raises("a", TIMED_OUT), peer, *others], at(11)).culprit is None


def test_a_timeout_names_only_peers_that_were_read_and_wrote_nothing():
    peers = [replica("busy", (9, "saving")), replica("unread", unread=True), replica("b"), replica("c")]
    result = attribute([raises("a", TIMED_OUT), *peers], at(11))
    assert (result.culprit, result.timed_out.error, result.silent) == (None, TIMED_OUT, ("b", "c"))
    assert [each.replica for each in result.candidates[:2]] == ["b", "c"]


def test_a_peer_that_finished_early_is_the_first_candidate():
    result = attribute([raises("a", CLOSED), replica("b", (9, "done"), code=0), replica("c")], at(11))
    assert (result.candidates[0].replica, result.candidates[0].advice[:11]) == ("b", "It finished")


def test_a_thousand_unread_failures_give_a_few_candidates():
    replicas = [replica(f"worker-{number}", code=1, ended=10, unread=True) for number in range(1000)]
    assert len(attribute(replicas, at(11)).candidates) == MAX_CANDIDATES
