"""A termination message is often the raw end of a log."""

import pytest

from slipway.kube.logs import message_lines


@pytest.mark.parametrize(
    ("message", "lines"),
    [
        ("", []),
        ("a\r\n\r\n  b\n", ["a", "", "  b"]),
        ("1/3\r2/3\b\b\b\r3/3\nError\n", ["3/3", "Error"]),
        ("\r1/3\x1b[A\n\r2/3\x1b[A\n\r3/3\x1b[A\repoch 1\nError", ["epoch 1", "Error"]),
    ],
)
def test_no_progress_bar_fills_it(message, lines):
    assert message_lines(message) == lines
