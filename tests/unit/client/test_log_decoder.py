"""A kubelet's log reads the same however often its connection is cut."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.client.log_decoder import KubeletDecoder

TEXTS = [
    "é plain",
    "",
    "\r1/3\r2/3\r3/3",
    "2030-01-01T00:00:00.000000000Z quoted",
    "\router",
    "\rin\x1b[A",
    "\rend",
]
STAMPS = [f"2030-01-01T00:00:00.00000000{number}Z" for number in range(len(TEXTS))]
LOG = "".join(f"{stamp} {text}\n" for stamp, text in zip(STAMPS, TEXTS, strict=True)).encode()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, len(LOG))), st.integers(1, 80))
def test_each_line_comes_once_with_its_time(cuts, chunk_size):
    decoder = KubeletDecoder()
    lines = []
    for cut in [*cuts, len(LOG)]:
        # All of it was written within one second, so each request gets it from the start.
        decoder.resume()
        for start in range(0, cut, chunk_size):
            lines += decoder.write(LOG[:cut][start : start + chunk_size])
    lines += decoder.close()
    texts = ["é plain", "", "3/3", TEXTS[3], "outer", "end"]
    assert lines == list(zip([*STAMPS[:5], STAMPS[6]], texts, strict=True))


def test_a_line_that_a_restart_cut_short_is_not_joined_to_the_next():
    decoder = KubeletDecoder()
    decoder.write(f"{STAMPS[0]} \r1/3".encode())
    assert decoder.resume() == {"sinceTime": STAMPS[0]}
    assert [line.text for line in decoder.write(f"{STAMPS[1]} again\n".encode())] == ["1/3", "again"]
