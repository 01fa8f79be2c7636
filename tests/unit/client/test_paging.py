from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.client.paging import MAX_PAGE_BYTES, PageLimit

ORDINARY = 6_000
# JSON may take six bytes for each one that etcd stores, and etcd's own limit can be raised.
SIZES = st.sampled_from([300, ORDINARY, 100_000, 1_000_000, 9_000_000, 2 * MAX_PAGE_BYTES])
RUNS = st.lists(st.tuples(SIZES, st.integers(1, 1500)), max_size=8)


def pages_of(sizes):
    """Returns the pages that are read, and those that are dropped."""
    limit = PageLimit()
    read = []
    dropped = []
    position = 0
    while position < len(sizes):
        page = sizes[position : position + limit.objects]
        if limit.max_bytes and sum(page) > limit.max_bytes:
            dropped.append(page)
            limit.note_dropped()
        else:
            read.append(page)
            limit.note_read(len(page), sum(page))
            position += len(page)
    return read, dropped


@given(RUNS)
@settings(max_examples=60, derandomize=True, deadline=None)
def test_any_mixture_of_sizes_is_read_to_its_end_with_few_pages_dropped(runs):
    sizes = [size for size, count in runs for _ in range(count)]
    read, dropped = pages_of(sizes)
    assert sum(map(len, read)) == len(sizes)
    assert all(len(page) == 1 or sum(page) <= MAX_PAGE_BYTES for page in read)
    assert len(dropped) <= 6 * len(runs)


def test_ordinary_pods_come_in_full_pages_even_after_large_ones():
    read, dropped = pages_of([ORDINARY] * 10_000)
    assert (len(read), dropped) == (21, [])
    read, _ = pages_of([1_000_000] * 20 + [ORDINARY] * 10_000)
    assert len(read) <= 26
