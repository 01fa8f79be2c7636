"""Running a program to its end, with its output in the error when it fails."""

import shlex
import shutil
import subprocess
from typing import Any


class CommandError(subprocess.CalledProcessError):
    """A program failed. The message holds its command line and all its output."""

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


def tied_to_this_process(command: list[str]) -> list[str]:
    """The command in a form that the kernel ends if the tests are killed, where the machine allows that."""
    if shutil.which("setpriv"):
        return ["setpriv", "--pdeathsig=KILL", *command]
    return command
