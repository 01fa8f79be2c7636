"""Which files become the user's. Root stands in for the containers, by giving files away."""

import os
import pwd
import stat
import time

import pytest

from slipway.local.containers.lending import Loan, borrow, give_back

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's files")

CONTAINER = 4321


def write_as(user, path):
    path.write_text("")
    os.chown(path, user, user)
    return path


@pytest.fixture
def loan(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data").chmod(0o755)
    return Loan(str(tmp_path / "data"), False, str(tmp_path / "ledger"), [])


def test_other_peoples_files_in_a_shared_folder_stay_theirs(tmp_path, loan):
    colleague = pwd.getpwnam("nobody").pw_uid
    shared = tmp_path / "data/shared"
    shared.mkdir()
    os.chown(shared, CONTAINER, CONTAINER)
    old = write_as(CONTAINER, shared / "old")
    outside = write_as(CONTAINER, tmp_path / "outside")
    time.sleep(0.1)
    with borrow(loan, CONTAINER, through_group=False):
        new = write_as(CONTAINER, shared / "new")
        theirs = write_as(colleague, shared / "theirs")
        (shared / "link").symlink_to(outside)
        os.lchown(shared / "link", CONTAINER, CONTAINER)
    assert give_back(loan) == ""
    owners = [path.stat().st_uid for path in (new, shared, old, theirs, outside)]
    assert owners == [0, CONTAINER, CONTAINER, colleague, CONTAINER]


def test_a_folder_is_given_back_by_the_last_to_leave(tmp_path, loan):
    folder = tmp_path / "data"
    first = borrow(loan, CONTAINER, through_group=True)
    file = write_as(CONTAINER, folder / "checkpoint")
    time.sleep(0.1)
    with borrow(loan, CONTAINER, through_group=True):
        first.close()
        give_back(loan)
        assert (file.stat().st_uid, stat.S_IMODE(folder.stat().st_mode)) == (CONTAINER, 0o775)
    give_back(loan)
    assert (file.stat().st_uid, stat.S_IMODE(folder.stat().st_mode)) == (0, 0o755)
