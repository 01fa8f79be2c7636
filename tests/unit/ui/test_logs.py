"""What keeps a log of any size from costing more than a small one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.local import run_log
from slipway.ui.feed import LONGEST_LINE, TAIL, Feed


def drained(feed):
    batches = []
    while lines := feed.take()["lines"]:
        batches.append(lines)
    return batches


def test_a_burst_arrives_whole_and_in_order():
    feed, lines = Feed(), [("pod", str(number)) for number in range(2 * TAIL + 1)]
    for line in lines:
        feed.line(*line)
    assert drained(feed) == [lines[:TAIL], lines[TAIL:-1], lines[-1:]]


def test_a_flood_keeps_its_newest_lines_and_says_that_others_are_missing():
    feed = Feed()
    for number in range(20 * TAIL):
        feed.line("pod", f"{number} {'x' * 5000}")
    batches = drained(feed)
    (source, note), *lines = (line for batch in batches for line in batch)
    assert (source, "left out" in note) == ("", True)
    assert [int(text.split()[0]) for _, text in lines] == list(range(17 * TAIL, 20 * TAIL))
    assert {len(text) for _, text in lines} == {LONGEST_LINE}
    assert max(map(len, batches)) < TAIL / 5


def test_a_terminals_colours_are_dropped():
    feed = Feed()
    feed.line("pod", "\x1b[1;31mloss\x1b[0m [0.5]")
    assert drained(feed) == [[("pod", "loss [0.5]")]]


@settings(derandomize=True, deadline=None)
@given(st.text("ab\té\n", max_size=60), st.integers(1, 20))
def test_a_log_reads_the_same_from_its_end(tmp_path_factory, text, block):
    run = run_log.RunLog(tmp_path_factory.getbasetemp())
    (run.folder / "output.log").write_bytes(text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_log, "_BLOCK", block)
        assert list(run.lines_backwards())[::-1] == list(run.lines())
