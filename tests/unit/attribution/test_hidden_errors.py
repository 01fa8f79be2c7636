"""Errors that a wrapper, a logger or the output of other ranks would hide."""

import json

import pytest

from slipway.attribution.analysis import attribute, error_in
from slipway.attribution.wording import without_incidentals
from slipway.output.screen import shortened
from tests.unit.attribution.evidence import CLOSED, at, replica, traceback, verdict
from tests.unit.attribution.test_output import BAD, MPI_ABORT, SECRET, failed, lines

CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n"
WRAPPER = "train.StepError: step failed"
THREAD = ["Exception in thread Thread-1 (read):", traceback(BAD, "run")]
EMPTY = "_queue.Empty"
AFTER_THREAD = f"{EMPTY} (after an error in the background: {BAD})"
STEPS = [f"step {number}" for number in range(30)]


def wrapped(cause, wrapper=WRAPPER, link=CAUSED):
    return "\n".join([traceback(cause, "step"), link, traceback(wrapper)])


def record(text, **fields):
    return json.dumps({"level": "ERROR", "exc_info": text, **fields})


def boxed(*message):
    top = "╭" + " Traceback (most recent call last) ".center(38, "─") + "╮"
    return [top, "│ a.py:2 in f", "│", "│   1 def f():", "│ ❱ 2   step()", "╰" + "─" * 38 + "╯", *message]


def from_open_mpi(*message, prefix="[host:00000] "):
    return [f"{prefix}*** {text}" for text in (*message, "MPI_ERRORS_ARE_FATAL (will now abort)")]


def from_mpirun(words):
    return ["-" * 74, f"mpirun has exited due to process rank 3 with PID 0 on node h {words}", "-" * 74]


ABORTED = from_mpirun('calling "abort".')
BAD_RANK = ("An error occurred in MPI_Send", "on communicator MPI_COMM_WORLD", "MPI_ERR_RANK: invalid rank")
BAD_RANK_LINE = "An error occurred in MPI_Send: MPI_ERR_RANK: invalid rank"
TOO_EARLY = "The MPI_Comm_rank() function was called before MPI_INIT was invoked."
NO_STACK = [
    "errors_impl.InvalidArgumentError: Graph execution error:",
    "",
    "Detected at node Next defined at (most recent call last):",
    "<stack traces unavailable>",
    "Shapes differ",
    "\t [[{{node Next}}]]",
]
GAVE_UP = "F1229 15:00:46.262606 68 client.h:80] The JAX distributed service detected fatal errors."

ERRORS = {
    "of Open MPI": ([*from_open_mpi(*BAD_RANK), *ABORTED], BAD_RANK_LINE),
    "of Open MPI, after mpirun's words": ([*ABORTED, *from_open_mpi(*BAD_RANK)], BAD_RANK_LINE),
    "of Open MPI, with no launcher": (from_open_mpi(*BAD_RANK), BAD_RANK_LINE),
    "of Open MPI, before it began": (from_open_mpi(TOO_EARLY, prefix=""), TOO_EARLY),
    "of MPICH": (
        ["Fatal error in PMPI_Send: Invalid rank, error stack:", "PMPI_Send(1): failed"],
        "Fatal error in PMPI_Send: Invalid rank, error stack: PMPI_Send(1): failed",
    ),
    "an abort with no code": (ABORTED, "Rank 3 on h aborted the job"),
    "an exit with no code": (from_mpirun("exiting improperly."), "Rank 3 on h ended before its peers"),
    "in a graph with no stack": ([traceback(NO_STACK[0]), *NO_STACK[1:]], f"{NO_STACK[0]} Shapes differ"),
    "wrapped": ([wrapped(BAD)], f"{WRAPPER} (caused by {BAD})"),
    "wrapped twice": ([wrapped(BAD), CAUSED, traceback("Stop: now")], f"Stop: now (caused by {BAD})"),
    "quoted by its wrapper": ([wrapped(BAD, "Stop: bad batch")], "Stop: bad batch"),
    "hidden by clean-up": ([wrapped(BAD, "OSError: busy", DURING)], f"OSError: busy (while handling {BAD})"),
    "before a collective in clean-up": ([wrapped(BAD, CLOSED, DURING)], BAD),
    "in a thread": ([*THREAD, "step 1", traceback(EMPTY)], AFTER_THREAD),
    "in a child process": (["Process Process-2:", THREAD[1], traceback(EMPTY)], AFTER_THREAD),
    "in a thread that was not missed": ([*THREAD, *STEPS, traceback(EMPTY)], EMPTY),
    "in a thread, before an echo": ([*THREAD, traceback(CLOSED)], CLOSED),
    "in JSON": ([record(traceback('KeyError: "é\\n"'), at=1)], 'KeyError: "é\\n"'),
    "in JSON, and handled": ([record(traceback(BAD, "load")), '{"message": "step 2"}'], ""),
    "in logfmt": ([f"level=error exception={json.dumps(traceback(BAD))} logger=root"], BAD),
    "behind a prefix on each line": ([traceback(BAD, prefix="ERROR 01-01 12:00:00 [core.py:58] ")], BAD),
    "wrapped by Rich": (
        boxed("ValueError: the batch has eleven rows", "and no labels", "Goodbye"),
        "ValueError: the batch has eleven rows and no labels",
    ),
    "after one that each rank handled": (
        [traceback("KeyError: 1"), *["Falling back"] * 2, traceback("KeyError: 1"), "No data", MPI_ABORT],
        "No data",
    ),
    "the last of several tries": ([traceback(BAD), "retrying"] * 2 + [traceback(BAD), failed(1)], BAD),
}


@pytest.mark.parametrize(("texts", "error"), ERRORS.values(), ids=ERRORS)
def test_the_errors_line(texts, error):
    assert error_in(lines(*texts)).error == error


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        ((299.9, "Barrier timed out.\n# of tasks that reached the barrier: 1/2.\n1"), ("a", BAD)),
        ((300.5, "Aborted (core dumped)"), ("a", BAD)),
        ((2, "Compiling"), {"a", "b"}),
        ((299.9, "step 1"), {"a", "b"}),
    ],
)
def test_an_exception_stands_if_only_the_account_of_an_abort_follows(meanwhile, expected):
    first = replica("a", (1, traceback(BAD)), *sorted([meanwhile, (300, GAVE_UP)]), code=134)
    assert verdict(first, replica("b", (300, GAVE_UP), code=134)) == expected


def test_a_long_wrapper_leaves_room_for_its_cause_and_both_are_masked():
    wrapper = f"Stop: {'x' * 170} postgres://sam:{SECRET}@db {'x' * 900}"
    error = error_in(lines(wrapped(f"OSError: token={SECRET}", wrapper))).error
    assert "... (caused by OSError: token=***" in error
    assert SECRET[:3] not in error


def test_the_excerpt_has_the_threads_traceback_and_the_programs():
    excerpt = error_in(lines(*THREAD, "step 1", traceback(EMPTY))).excerpt
    assert list(excerpt) == lines(THREAD[1], traceback(EMPTY))


def test_the_excerpt_has_the_frames_from_richs_box():
    assert error_in(boxed(BAD)).excerpt == ("│ a.py:2 in f", "│", "│ ❱ 2   step()", BAD)


@pytest.mark.parametrize("length", range(1960, 2040, 3))
def test_a_record_that_lost_its_middle_still_gives_its_error(length):
    frames = '  File "a.py", line 1, in f\n    f()\n' * 90
    assert error_in([shortened(record(traceback(frames + BAD)), length)]).error == BAD


def test_a_wrapped_loss_of_a_connection_yields_to_a_later_error():
    lost = replica("a", (1, wrapped("ConnectionResetError: [Errno 104]")), code=1)
    assert verdict(lost, replica("b", (2, traceback(BAD)), code=1)) == ("b", BAD)


def test_one_wrapper_around_different_causes_is_not_the_same_error():
    first = replica("a", (1, wrapped(BAD)), code=1)
    assert verdict(first, replica("b", (1, wrapped("KeyError: 'x'")), code=1)) == {"a", "b"}


def footer(*ranks):
    exits = (f"  rank  : {rank} (local_rank: {rank})\n  exitcode  : 1 (pid: 1{rank})" for rank in ranks)
    return "\n".join([traceback("torch.ChildFailedError:"), *exits, "===="])


def test_a_record_tells_which_of_two_failed_ranks_wrote_the_error():
    records = record(traceback(CLOSED), rank=0), record(traceback(BAD), rank=1)
    suspect = error_in(lines(*records, failed(1), footer(0, 1)))
    assert (suspect.error, suspect.rank) == (BAD, 1)


def test_no_rank_is_named_if_nothing_tells_which():
    suspect = error_in(lines(traceback(BAD), traceback(CLOSED), failed(1), footer(0, 1)))
    assert (suspect.error, suspect.rank) == (BAD, None)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("no /tmp/tmpa1_b2c3d/x", "no /tmp/tmpzzzzzzzz/x", True),
        ("2030-01-01 23:59:59,120 no data", "2030-01-02 00:00:09,004 no data", True),
        ("worker (pid 41) died", "worker (pid 977) died", True),
        ("diverged at step 100", "diverged at step 200", False),
    ],
)
def test_what_differs_each_time_is_no_part_of_an_error(one, other, is_same):
    assert (without_incidentals(one) == without_incidentals(other)) is is_same


@pytest.mark.parametrize("reason_arrives_at", [9.99, 10.01, 11.5])
def test_ranks_that_write_on_after_an_abort_do_not_hide_its_reason(reason_arrives_at):
    reason = "Rank 0 failed: expecting 4 items, got 5"
    written = [(reason_arrives_at, reason), (10, MPI_ABORT), (11.2, "Rank 2: waiting for work")]
    launcher = replica("launcher", *sorted(written), code=1, ended=12)
    assert attribute([launcher], at(13)).culprit.error == reason


def test_a_broken_socket_is_traced_to_the_loaders_worker_that_crashed():
    crash = (
        "ERROR: Unexpected bus error encountered in worker."
        " This might be caused by insufficient shared memory (shm)."
    )
    reset = traceback(
        "ConnectionResetError: [Errno 104] Connection reset by peer", "rebuild_storage_fd", "[rank1]: "
    )
    loading = replica("worker-0", (10, crash), (10.1, reset), code=1)
    others = [replica("master-0", (11, traceback(CLOSED)), code=1), replica("worker-1", (9, "step 1"))]
    culprit = attribute([*others, loading], at(12)).culprit
    assert culprit.replica == "worker-0"
    assert "DataLoader worker crashed: Unexpected bus error" in culprit.error
    assert "/dev/shm" in culprit.advice


@pytest.mark.parametrize("abort_arrives_at", [10.01, 10.03])
def test_open_mpis_notice_of_a_lost_peer_is_not_the_programs_complaint(abort_arrives_at):
    reason = "[rank 0] giving up: MPI_ERR_TRUNCATE: message truncated"
    notice = [
        "-" * 74,
        "An MPI communication peer process has unexpectedly disconnected.  This",
        "otherwise exiting without calling MPI_FINALIZE first).",
        "generally: such peer hangups are frequently caused by application bugs",
        "-" * 74,
    ]
    written = [(10, reason), (10.02, "\n".join(notice)), (abort_arrives_at, MPI_ABORT)]
    launcher = replica("launcher", *sorted(written), code=1, ended=12)
    assert attribute([launcher], at(13)).culprit.error == reason


AT_EXIT = "terminate called without an active exception"
NAN = "Loss is nan, stopping training"


def test_an_abort_at_exit_does_not_hide_the_programs_reason_to_exit():
    alone = replica("worker-0", (10, "step 3"), (10, NAN), (11.5, AT_EXIT), code=134)
    assert verdict(alone) == ("worker-0", NAN)
    written = [(10, "step 3"), (10, NAN), (10, "step 3"), (11.5, AT_EXIT), (12, failed(-6))]
    assert verdict(replica("worker-0", *written, code=1)) == ("worker-0", NAN)


def test_an_abort_at_exit_is_the_error_of_a_program_that_had_no_complaint():
    assert verdict(replica("worker-0", (10, "step 49"), (11, AT_EXIT), code=134)) == ("worker-0", AT_EXIT)


@pytest.mark.parametrize(
    ("workers_traceback", "copies", "error"),
    [(traceback(BAD), 1, ""), (traceback(BAD), 2, BAD), (traceback(BAD).replace("line 9", "line 5"), 1, BAD)],
    ids=["the same", "once more", "from another line"],
)
def test_a_traceback_that_a_peer_survived_is_not_blamed_for_being_logged_last(
    workers_traceback, copies, error
):
    steps = (10, "step 1\nstep 2\nstep 3")
    lost = (10.5, traceback(CLOSED, prefix="[rank0]: "))
    master = replica("master-0", steps, (10.01, traceback(BAD)), lost, code=1)
    worker = replica("worker-0", steps, *[(10.01, workers_traceback)] * copies, code=1)
    assert verdict(master, worker) == ("worker-0", error)


@pytest.mark.parametrize(
    ("afterwards", "read_at", "is_blamed"),
    [
        ((10.02, "step 3 total 4"), 25, True),
        ((10.02, "step 3 total 4"), 11, False),
        ((10.02, "step 3 total 4\nstep 4 total 4"), 25, False),
        ((10.02, "skipping this batch"), 25, False),
        ((12, "step 3 total 4"), 25, False),
    ],
)
def test_a_peers_last_step_does_not_hide_the_exception_behind_a_hang(afterwards, read_at, is_blamed):
    launcher = replica("launcher", (10, traceback(BAD)), afterwards)
    culprit = attribute([launcher], at(read_at)).culprit
    assert (culprit and culprit.error) == (BAD if is_blamed else None)
