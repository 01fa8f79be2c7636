from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.runtime.stops import StopFilter


@settings(derandomize=True, deadline=None)
@given(pieces=st.lists(st.text("ab ", max_size=4)), stop=st.text("ab", min_size=1, max_size=4))
def test_how_a_text_is_cut_into_pieces_does_not_change_where_it_stops(pieces, stop):
    stops = StopFilter([stop])
    sent = ""
    for piece in pieces:
        if not stops.stopped:
            sent += stops.feed(piece)
    before, found, _ = "".join(pieces).partition(stop)
    assert (sent + stops.held, stops.stopped) == (before, bool(found))


def test_only_what_may_become_a_stop_is_held_back():
    stops = StopFilter(["\nUser:", "END"])
    assert [stops.feed(piece) for piece in ["Hi\nUs", "eful E", "ND\nUser:"]] == ["Hi", "\nUseful ", ""]
