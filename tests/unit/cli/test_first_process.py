"""The command as a container's first process."""

import signal
import subprocess
import sys

# The kernel drops a signal to such a process unless it has a handler, just as if it were ignored.
PROGRAM = """
import os, signal
from slipway.cli import main

os.getpid = lambda: 1
signal.signal(signal.SIGTERM, signal.SIG_IGN)
main.command_for = lambda _: signal.raise_signal(signal.SIGTERM)
main.main(["gateway", "--guard"])
"""


def test_sigterm_ends_it_while_the_command_is_still_being_imported():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], check=False, timeout=120)
    assert ended.returncode == 128 + signal.SIGTERM
