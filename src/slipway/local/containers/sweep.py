"""Waits for the end of `slipway`, and then removes all that it left in the engine. See `janitor.py`.

It runs as a script with no site packages, to start fast. Its standard input brings a line for each folder
that containers have borrowed. It prints what it could not do.
"""

import json
import os
import runpy
import select
import signal
import subprocess
import sys
import time

_PATIENCE_SECONDS = 60


def _ask(engine: str, *words: str) -> list[str]:
    command = [engine, *words]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PATIENCE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return answer.stdout.split()


def _remove_containers(engine: str, label: str, lifeline: int) -> bool:
    """Return whether they are all gone."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        no_more_will_come = bool(select.select([lifeline], [], [], 0)[0])
        containers = _ask(engine, "ps", "--all", "--quiet", f"--filter=label={label}")
        if containers:
            _ask(engine, "rm", "--force", "--volumes", *containers)
        elif no_more_will_come:
            return True
        select.select([lifeline], [], [], 0.1)
    return False


def _give_back(loans: list[str]) -> list[str]:
    if not loans:
        return []
    # By its path, since the package may need site packages.
    lending = runpy.run_path(os.path.join(os.path.dirname(os.environ["SWEEP"]), "lending.py"))
    troubles = (lending["give_back"](lending["Loan"](**json.loads(line))) for line in loans)
    return [trouble for trouble in troubles if trouble]


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    order = json.loads(os.environ["ORDER"])
    engine = order["engine"]
    label = order["label"]
    loans = [line for line in dict.fromkeys(sys.stdin) if line.endswith("\n")]
    troubles = []
    if not _remove_containers(engine, label, order["lifeline"]):
        troubles.append(f"some containers are left; see `{engine} ps --all --filter label={label}`")
    for network in _ask(engine, "network", "ls", "--quiet", f"--filter=label={label}"):
        _ask(engine, "network", "rm", network)
    for trouble in (*troubles, *_give_back(loans)):
        print(trouble)


if __name__ == "__main__":
    main()
