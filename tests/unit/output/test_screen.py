"""Which lines are left of output that redraws itself."""

import asyncio
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from slipway.output import lines
from slipway.output.lines import Bars, OutputDecoder, output_of
from slipway.output.screen import Screen

UP = "\x1b[A"
OUTPUTS = {
    "plain lines": ("a\n\n b \nc", ["a", "", " b ", "c"]),
    "CRLF": ("a\r\n\r\nb\r\r\n", ["a", "", "b"]),
    "colours": ("\x1b[31ma\x1b[0m\n", ["\x1b[31ma\x1b[0m"]),
    "a bar": ("a\n\r1/3\r2/3\r3/3\nb\n", ["a", "3/3", "b"]),
    "a bar that returns last": ("1/3\r2/3\r3/3\r\x1b[?25h", ["3/3"]),
    "a bar that is cut short": ("\r1/3\r2/3", ["2/3"]),
    "bars in turn": ("\ra1\ra2\n\rb1\rb2\n\nc\n", ["a2", "b2", "", "c"]),
    "Keras": (
        "Epoch 1\n\r\x1b[1m1/2\x1b[0m 9\b\b\b\b\b\r\x1b[1m2/2\x1b[0m  \n",
        ["Epoch 1", "\x1b[1m2/2\x1b[0m"],
    ),
    "a spinner": ("building -\b \b|\b \bdone\n", ["building done"]),
    "an erased line": ("step 9\x1b[2K\x1b[1Gdone\n", ["done"]),
    "grep's colours": ("a\x1b[Kb\n", ["ab"]),
    "a block that is redrawn": (
        "a0\nb0\n" + "\x1b[2Aa1\nb1\n" * 9 + "end\n",
        ["a0", "b0", "a1", "b1", "end"],
    ),
    "standard output amid nested bars": (
        f"\router\n\r1{UP}\nloss 9\n\r2{UP}\nloss 8\n\r3{UP}",
        ["loss 9", "loss 8", "outer", "3"],
    ),
}


def shown(*chunks, longest_line=10_000):
    decoder = OutputDecoder(longest_line)
    final = [line for chunk in chunks for line in decoder.write(chunk)]
    return [line.text for line in final + decoder.close()]


@pytest.mark.parametrize(("written", "expected"), OUTPUTS.values(), ids=OUTPUTS)
def test_the_lines_that_are_left(written, expected):
    assert shown(written.encode()) == expected


INNER_BARS = ["batch 50/50", "batch 50/50", "shard 2/2"]


def bar(count, name, file, **options):
    return tqdm(range(count), name, file=file, mininterval=0, bar_format="{desc} {n}/{total}", **options)


@pytest.mark.parametrize(
    ("leave", "expected"),
    [
        (False, ["said 0", "said 1", "epoch 2/2", "end"]),
        (True, [*INNER_BARS, "said 0", *INNER_BARS, "said 1", "epoch 2/2", "end"]),
    ],
)
def test_tqdms_nested_bars_leave_what_they_leave_on_a_terminal(leave, expected):
    file = io.StringIO()
    for epoch in bar(2, "epoch", file):
        for _ in bar(2, "shard", file, leave=leave):
            list(bar(50, "batch", file, leave=leave))
        tqdm.write(f"said {epoch}", file)
    assert shown(f"{file.getvalue()}end\n".encode()) == expected


def test_a_message_above_a_bar_is_final_at_once():
    file = io.StringIO()
    with bar(2, "epoch", file):
        tqdm.write("said", file)
        screen = Screen()
        assert [line.text for line in screen.write(file.getvalue())] == ["said"]
        assert [row.text for row in screen.open_rows] == ["epoch 0/2"]


def test_a_huge_line_keeps_its_ends_and_counts_the_rest():
    line, after = shown(b"start", *[b"x" * 2**16] * 3200, b"Error\nafter", longest_line=2000)
    start, _, rest = line.partition(" [at least ")
    count, _, end = rest.partition(" characters left out] ")
    assert (start[:6], end[-6:], after) == ("startx", "xError", "after")
    assert len(start) + int(count.replace(",", "")) + len(end) == 3200 * 2**16 + 10
    assert len(line) <= 2000


PIECES = [
    *(each.encode() for each in ("a", "é", " ", "\r", "\n", "\b", UP, "\x1b[B", "\x1b[K", "\x1b[1m")),
    b"\xff",
]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join))
def test_it_does_not_matter_how_the_output_is_cut_into_chunks(output):
    whole = shown(output)
    assert shown(*(bytes([byte]) for byte in output)) == whole
    assert not set("\r\n\b") & set("".join(whole))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["\r", "\n", "a", UP, "\x1b[99A", "\x1b[B"]), max_size=300))
def test_only_a_few_rows_are_ever_open_and_a_last_message_is_never_lost(pieces):
    screen = Screen()
    final = screen.write("".join(pieces) + "\nthe error\n")
    assert len(screen.open_rows) <= 25
    assert "the error" in [line.text for line in final + screen.close()]


async def test_a_finished_bar_becomes_a_line_though_nothing_follows(monkeypatch):
    monkeypatch.setattr(lines, "_SETTLE_SECONDS", 0.01)

    async def chunks():
        yield b"\r1/2"
        yield b"\r2/2\n"
        await asyncio.Event().wait()

    output = output_of(chunks())
    assert [await anext(output) for _ in range(4)] == [Bars(("1/2",)), Bars(("2/2",)), "2/2", Bars()]
    await output.aclose()
