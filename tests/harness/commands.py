"""Running a program to its end, with its output in the error when it fails."""

import shlex
import subprocess
from typing import Any


class CommandError(subprocess.CalledProcessError):
    def __str__(self) -> str:
        return f"`{shlex.join(self.cmd)}` exited {self.returncode}\n{self.stdout}{self.stderr}"


def run(*command: object, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    arguments = [str(argument) for argument in command]
    if options.get("input") is None:
        options["stdin"] = subprocess.DEVNULL
    result = subprocess.run(arguments, capture_output=True, text=True, **options)
    if check and result.returncode != 0:
        raise CommandError(result.returncode, arguments, result.stdout, result.stderr)
    return result
