"""Which line of one container's output is its error.

No test here has a GPU, so the wording of CUDA's and NCCL's errors is taken from the source of PyTorch
and from public logs of it.
"""

import random

import pytest
from hypothesis import given, settings, strategies

from slipway.attribution.analysis import attribute, error_in
from slipway.attribution.excerpts import MAX_EXCERPT_BYTES, MAX_EXCERPT_LINES, MAX_SHOWN_LENGTH, shown
from tests.failing_programs import recording
from tests.unit.attribution.evidence import CLOSED, at, replica, traceback, verdict

BAD = "ValueError: bad batch"
CUDA_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of"
    " 79.11 GiB of which 1.02 GiB is free."
)
DUPLICATE = "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 2000"
NCCL_USAGE = f"""\
torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, invalid usage, NCCL version 2.26.2
ncclInvalidUsage: This usually reflects invalid usage of NCCL library.
Last error:
{DUPLICATE}"""
NCCL_REMOTE = """\
terminate called after throwing an instance of 'c10::DistBackendError'
  what():  NCCL error: remote process exited or there was a network error, NCCL version 2.26.2
ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.
Last error:
NET/IB : Got completion with error 5"""
NCCL_TIMEOUT = (
    "[rank0]:[E101 12:00:00.000000000 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective"
    " operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=60000)"
    " ran for 60012 milliseconds before timing out."
)
RULE = "-" * 74
MPI_ABORT = f"{RULE}\nMPI_ABORT was invoked on rank 2 in communicator WORLD\nwith errorcode 3.\n{RULE}"
TORCHRUN = "E0101 12:00:00.000000 7 torch/distributed/elastic/multiprocessing/api.py:1002] "
STOPS = TORCHRUN + "Sending process 12 closing signal SIGTERM"


def failed(code):
    return TORCHRUN + f"failed (exitcode: {code}) local_rank: 0 (pid: 11) of binary: python"


def lines(*texts):
    return "\n".join(texts).split("\n")


ERRORS = {
    "an exception with no message": ([traceback("AssertionError")], "AssertionError"),
    "a class that is not named Error": ([traceback("train.Diverged: at once")], "train.Diverged: at once"),
    "a message of several lines": ([traceback(BAD + "\nTry another.")], BAD),
    "a syntax error": (
        ['  File "a.py", line 1', "    x =", "       ^", "SyntaxError: no"],
        "SyntaxError: no",
    ),
    "behind a progress bar": (["\r 5%|#  | 1/20" + traceback(BAD)], BAD),
    "behind a bar, with a rank": (["\r 5%|#  | 1/20" + traceback(BAD, prefix="[rank3]: ")], BAD),
    "in colour": ([traceback("\x1b[1;35mValueError\x1b[0m: \x1b[35mbad batch\x1b[0m")], BAD),
    "through torchrun's --tee": ([traceback(BAD, prefix="[default1]:[rank1]: ")], BAD),
    "through pdsh": ([traceback(BAD, prefix="node-1: [rank9]: ")], BAD),
    "drawn by Rich": (["╭── Traceback (most recent call last) ──╮", "│ a.py:1 │", "╰───╯", BAD], BAD),
    "before a tracker's farewell": ([traceback(BAD), *["wandb: Synced 5 files, epoch 3"] * 30], BAD),
    "before an error at exit": (
        [traceback(BAD), "Exception ignored in: <function f>", traceback("OSError: closed", "__del__")],
        BAD,
    ),
    "after one that was handled": ([traceback("KeyError: 1"), "step 1", traceback(BAD)], BAD),
    "only one that was handled": ([traceback("KeyError: 1"), "step 1"], ""),
    "a handled one, then a message": ([traceback("KeyError: 1"), "step 1", "No data left"], "No data left"),
    "a message, then a farewell": (["Error: no data", "Goodbye"], "Error: no data"),
    "a complaint, then more work": (["could not read a.jpg", "step 2"], ""),
    "before a null byte": (["Error: no data", "\0"], "Error: no data"),
    "a warning": (["WARNING: no GPU was found"], ""),
    "in a group": (
        [
            "  + Exception Group Traceback (most recent call last):",
            '  |   File "a.py", line 1, in <module>',
            "  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)",
            "  +-+---------------- 1 ----------------",
            traceback(BAD, "load", prefix="    | "),
        ],
        BAD,
    ),
    "written by two processes in turn": (
        [traceback("KeyErrorKeyError: : 'label''label'"), failed(1)],
        "KeyError: 'label'",
    ),
    "a clean copy beside a tangled one": (
        [traceback('ValueError:   File "a.py", line 1, in f'), BAD, failed(1)],
        BAD,
    ),
    "not one that the launcher's SIGTERM raised": (
        [STOPS, traceback("RuntimeError: asked to stop", prefix="[rank1]: "), failed(-9)],
        "A process was killed by SIGKILL",
    ),
    "of torchrun's last round": (
        [traceback("KeyError: 1", prefix="[rank1]: "), failed(1), traceback(BAD), failed(1)],
        BAD,
    ),
    "of the rank that called MPI_Abort, even if it comes late": (
        [MPI_ABORT, "[1,2]<stdout>:No solution", "[1,0]<stdout>:No reply"],
        "No solution",
    ),
    "MPI_Abort, when ssh had grumbled": (
        ["Failed to add the host to the list of known hosts (/root/.ssh/known_hosts).", MPI_ABORT],
        "Rank 2 called MPI_Abort with code 3",
    ),
    "logged by a rank that then exited, while a peer reported that step": (
        [traceback(BAD, "main"), "step 3 on rank 0", "step 3 on rank 1", failed(1)],
        BAD,
    ),
    "logged by a rank that then took more steps": (
        [traceback(BAD, "main"), "step 3", "step 4", failed(1)],
        "A process exited with code 1",
    ),
    "C++": (["terminate called after throwing an instance of 'x'", "  what():  no room"], "no room"),
    "NCCL's reason": ([traceback(NCCL_USAGE, prefix="[rank1]: ")], f"ncclInvalidUsage: {DUPLICATE}"),
}


@pytest.mark.parametrize(("texts", "error"), ERRORS.values(), ids=ERRORS)
def test_the_errors_line(texts, error):
    assert error_in(lines(*texts)).error == error


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (CUDA_MEMORY, "The GPU ran out"),
        ("RuntimeError: CUDA error: out of memory", "The GPU ran out"),
        (NCCL_USAGE, "Two ranks use one GPU"),
        ("RuntimeError: CUDA error: invalid device ordinal", "A rank asked for a GPU"),
        ("RuntimeError: unable to write to file </torch_1_2_3>: No space left on device (28)", "/dev/shm"),
        ("OSError: [Errno 28] No space left on device", "A disk"),
        ("MemoryError", "Raise the container's memory limit"),
        ("ImportError: libGL.so.1: cannot open shared object file: No such file or directory", "A shared"),
        (
            "ModuleNotFoundError: No module named 'x'\n\nThe above exception was the direct cause of the"
            " following exception:\n\n" + traceback("RuntimeError: Failed to import the model"),
            "A module is missing",
        ),
    ],
)
def test_advice(error, advice):
    assert error_in(lines(traceback(error))).advice.startswith(advice)


def test_nccls_echo_loses_to_a_later_lack_of_gpu_memory():
    echo = replica("a", (1, NCCL_REMOTE), code=134)
    assert verdict(echo, replica("b", (9, traceback(CUDA_MEMORY)), code=1)) == ("b", CUDA_MEMORY)


def test_nccls_watchdog_names_the_silent_peer():
    waiter = replica("a", (70, NCCL_TIMEOUT), (71, failed(-6)), code=1)
    result = attribute([waiter, replica("b", (11, "step 7"))], at(72))
    assert (result.culprit.replica, result.silent, result.timed_out.rank) == ("b", ("b",), 0)


def test_a_launcher_that_stopped_a_rank_may_have_held_the_stuck_one():
    waiter = replica("a", (70, NCCL_TIMEOUT), (71, STOPS), (71, failed(-6)), code=1)
    assert verdict(waiter, replica("b", (11, "step 7"))) == {"a", "b"}


def test_but_not_if_that_rank_had_timed_out_too():
    both = f"{NCCL_TIMEOUT}\n{NCCL_TIMEOUT.replace('rank0', 'rank1')}"
    waiter = replica("a", (70, both), (71, STOPS), (71, failed(-6)), code=1)
    assert verdict(waiter, replica("b", (11, "step 7"))) == ("b", "")


@pytest.mark.parametrize(("seconds", "error"), [(1.5, BAD), (4, "A process exited with code 1")])
def test_under_a_launcher_only_lasting_work_shows_that_a_traceback_was_handled(seconds, error):
    written = [(1, traceback(BAD)), (seconds, "step 9"), (seconds, failed(1))]
    assert verdict(replica("a", *written, code=1)) == ("a", error)


def test_the_excerpt_is_one_ranks_traceback_from_among_two():
    cause = lines(traceback(BAD, prefix="[rank1]: "))
    echo = lines(traceback(CLOSED, prefix="[rank0]: "))
    suspect = error_in([line for pair in zip(echo, cause, strict=True) for line in pair])
    assert (suspect.rank, list(suspect.excerpt)) == (1, lines(traceback(BAD)))


def test_no_part_of_torchruns_footer_is_taken_for_the_error():
    log = [line.text for line in next(recording.replay(recording.read("torchrun_segfault"), 9)).lines]
    footer = next(number for number, text in enumerate(log) if text.endswith("ChildFailedError:"))
    errors = {error_in(log[start:]).error for start in range(footer, len(log))}
    assert errors == {"Rank 1 was killed by SIGSEGV", "A process was killed by SIGSEGV", ""}


SECRET = "s3cr3tS3CR3Ts3cr3tS3CR3T"


@pytest.mark.parametrize(
    "text",
    [
        "postgres://sam:{}@db/runs",
        "https://{}@git.example/repo",
        "https://b.example/o?X-Amz-Signature={}&x=1",
        "https://b.example/o?sv=1&sig={}",
        "AWS_SECRET_ACCESS_KEY={}",
        "WANDB_API_KEY='two words {}'",
        "KEY={}",
        "{{'password': '{}'}}",
        'login(token="{}")',
        'api_key = "{}"',
        "Authorization: Bearer {}",
        "Command '['train', '--hf-token', '{}']' failed",
        "train --password {}",
        "Invalid token hf_{}",
        "x" * 370 + " postgres://sam:{}@db/runs",
    ],
)
def test_a_credential_is_masked_in_the_error_and_the_excerpt(text):
    suspect = error_in(lines(traceback("OSError: " + text.format(SECRET))))
    assert suspect.error.startswith("OSError: ")
    assert SECRET[:5] not in repr(suspect)


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token'",
        "max_tokens=512",
        "token = next(tokens)",
        "https://a.example:443/b",
        "pad_token_id=0",
    ],
)
def test_ordinary_text_is_not_masked(text):
    assert shown(text) == text


def assert_bounded(suspect):
    assert len(suspect.error) <= MAX_SHOWN_LENGTH
    assert len(suspect.excerpt) <= MAX_EXCERPT_LINES
    assert len("\n".join(suspect.excerpt).encode()) <= MAX_EXCERPT_BYTES
    assert not any(character in "".join(suspect.excerpt) for character in "\0\x1b\r\n")


def test_a_huge_line_gives_a_short_answer():
    suspect = error_in([*lines(traceback(BAD))[:-1], "ValueError: " + "é" * 200_000_000])
    assert suspect.error.startswith("ValueError: ééé")
    assert suspect.excerpt[-1] == suspect.error
    assert_bounded(suspect)


def test_a_deep_traceback_keeps_its_first_frame_and_its_error():
    frames = ['  File "a.py", line 1, in f' + "x" * 200] * 300
    start = lines(traceback(BAD))[:3]
    suspect = error_in([*start, *frames, BAD, *["more " * 50] * 50])
    assert (suspect.error, BAD in suspect.excerpt, list(suspect.excerpt[:3])) == (BAD, True, start)
    assert_bounded(suspect)


def test_binary_output_names_no_error():
    noise = random.Random(0).randbytes(100_000).decode(errors="replace").split("\n")
    suspect = error_in(noise)
    assert (suspect.error, bool(suspect.excerpt)) == ("", True)
    assert_bounded(suspect)


REAL_LINES = sorted(
    {
        line.partition(" | ")[2]
        for path in recording.FOLDER.glob("*.txt")
        for line in recording.read(path.stem).split("\n")
    }
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(strategies.integers(), strategies.lists(strategies.sampled_from([None, 0, 1, 134, 137]), max_size=3))
def test_any_jumble_of_real_lines_gives_a_bounded_answer(seed, codes):
    choose = random.Random(seed)
    replicas = []
    for number, code in enumerate(codes):
        written = enumerate(choose.choices(REAL_LINES + lines(NCCL_USAGE, traceback(BAD)) * 9, k=60))
        replicas.append(replica(str(number), *((time / 50, text) for time, text in written), code=code))
    result = attribute(replicas, at(9))
    suspects = [result.culprit] if result.culprit else result.candidates
    assert suspects or not any(codes)
    for suspect in suspects:
        assert_bounded(suspect)
