import stat

import pytest

from slipway.local.store import Store
from slipway.local.tokens import ensure_token, read_token, token_file

KNOWN = "k" * 43


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.prepare()
    return store


def test_the_token_is_private_and_outlasts_a_run(store):
    token = ensure_token(store)
    assert stat.S_IMODE(token_file(store).stat().st_mode) == 0o600
    assert ensure_token(store) == token
    token_file(store).unlink()
    assert ensure_token(store) != token


@pytest.mark.parametrize(("text", "mode"), [(KNOWN, 0o644), ("", 0o600), ("short", 0o600)])
def test_a_token_that_others_may_know_or_guess_is_replaced(store, text, mode):
    token_file(store).write_text(text)
    token_file(store).chmod(mode)
    assert read_token(store) == ""
    assert ensure_token(store) not in (text, "")


def test_a_link_in_its_place_is_not_written_through(store, tmp_path):
    other = tmp_path / "other"
    other.write_text("mine")
    token_file(store).symlink_to(other)
    assert ensure_token(store)
    assert other.read_text() == "mine"
