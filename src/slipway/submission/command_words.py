"""Refuses a command that was typed as for a shell, which no backend could start."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from slipway.errors import UserError, quoted
from slipway.submission.variables import is_variable_name

_INTERPRETERS = {".py": "python", ".sh": "sh"}


def check_program(command: Sequence[str], workdir: Path) -> None:
    program = command[0]
    if not program.strip():
        raise UserError("the command is empty; name a program")
    name, equals, _ = program.partition("=")
    if equals and is_variable_name(name):
        # The value is not shown, since it may be a secret.
        raise UserError(
            f"no shell reads the command, so {name}=... sets nothing; put -e {name}=... before --"
        )
    first_word, *others = program.split()
    if others and "/" not in first_word and not os.path.exists(workdir / program):
        raise UserError(
            f"{quoted(program)} would be one program's name; leave out the quotes, or put sh -c before them"
        )
    interpreter = _INTERPRETERS.get(Path(program).suffix)
    if interpreter and "/" not in program and os.path.isfile(workdir / program) and not shutil.which(program):
        remedy = shlex.join([interpreter, program])
        raise UserError(f"{quoted(program)} is a script in the folder, and not on PATH; write `{remedy}`")
