import pytest

from slipway.backends.rerun import next_name


@pytest.mark.parametrize(
    ("name", "taken", "expected"),
    [
        ("train", {"train"}, "train-run2"),
        ("lr-3", {"lr-3-run2"}, "lr-3-run3"),
        ("train-run9", set(), "train-run10"),
        ("a" * 50, set(), "a" * 45 + "-run2"),
    ],
)
def test_a_copy_gets_a_free_name_that_is_not_too_long(name, taken, expected):
    assert next_name(name, taken) == expected
