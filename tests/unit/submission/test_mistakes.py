"""What people type by mistake, and what they are told."""

import os
import sys

import pytest

from slipway.cli.main import main
from slipway.errors import UserError
from slipway.submission.selection import walk
from tests.unit.submission.projects import bundle_of, write


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("run sh train.py", "put -- before a command"),
        ("run --nodes 2 sh train.py --lr 3", "put -- before a command"),
        ("render train.py", "put -- before a command"),
        ("run --node 2 -- python train.py", "did you mean --nodes?"),
        ("logs train --tial=3", "did you mean --tail?"),
        ("list --zzz", "see `slipway list --help`"),
    ],
)
def test_a_forgotten_separator_or_a_mistyped_flag_gets_its_remedy(line, told, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert told in capsys.readouterr().err


@pytest.mark.parametrize("cluster", [False, True])
@pytest.mark.parametrize(
    ("command", "told"),
    [
        (["train.py"], "write `python train.py`"),
        (["python lib/train.py"], "leave out the quotes"),
        (["TOKEN=hunter2", "python", "train.py"], r"put -e TOKEN=\.\.\. before --"),
    ],
)
def test_a_command_that_needs_a_shell_is_refused_before_anything_is_replaced(folder, cluster, command, told):
    write(folder, {"train.py": ""})
    with pytest.raises(UserError, match=told):
        bundle_of(folder, cluster=cluster, command=command)


@pytest.mark.parametrize("program", ["./train.py", "/opt/my tools/train", "in_the_image.py"])
def test_a_program_with_an_odd_name_is_not_taken_for_a_mistake(folder, program):
    write(folder, {"train.py": ""})
    assert bundle_of(folder, command=[program]).valid


def test_a_file_where_a_claim_would_be_mounted_is_named(folder):
    write(folder, {"out": ""})
    with pytest.raises(UserError, match="cannot make the folder out"):
        bundle_of(folder, cluster=False, command=["true"], mount=["results:out"])


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS allows no such name")
def test_ignore_rules_apply_to_a_name_that_is_not_utf_8(folder):
    kept, ignored = os.fsdecode(b"caf\xe9.txt"), os.fsdecode(b"caf\xe9.log")
    write(folder, {kept: "", ignored: "", ".gitignore": b"caf\xe9.log\n"})
    assert {entry.name for entry in walk(folder)} == {".gitignore", kept}
