"""Runs programs of the collection, by default all, and saves their output in recordings/."""

import argparse
import json
import re
import socket
import sys
import tempfile
from pathlib import Path

from tests.failing_programs import collection, frameworks, recording
from tests.failing_programs.collection import PROGRAMS, Program
from tests.harness import CHECKOUT, isolation
from tests.harness.cache import CACHE
from tests.harness.commands import run

STAMP = Path(__file__).with_name("stamp.py")
MAX_LINE_LENGTH = 600
PATIENCE = 600


def record(program: Program) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "notes")
        folder.mkdir()
        manifest = program.manifest("job", wrapper=[sys.executable, str(STAMP), str(folder)])
        Path(scratch, "job.json").write_text(json.dumps(manifest))
        environment = program.local_environment()
        result = run(
            "slipway", "run", "job.json", cwd=scratch, env=environment, check=False, timeout=PATIENCE
        )
        notes = {
            path.name.removeprefix("job-"): [
                line.split(" ", 1) for line in path.read_bytes().decode(errors="replace").split("\n")[:-1]
            ]
            for path in sorted(folder.iterdir())
        }
    if not any(notes.values()):
        raise RuntimeError(f"{program.name} did not start:\n{result.stdout}{result.stderr}")
    everything = [(float(time), text) for lines in notes.values() for time, text in lines]
    failures = [time for time, text in everything if text.startswith("exit") and text != "exit 0"]
    zero = min(failures, default=max(everything)[0])
    saved = []
    for replica, lines in notes.items():
        saved.append(f"== {replica}")
        saved += (f"{float(time) - zero:.3f} {scrubbed(text, scratch)}" for time, text in lines)
    return "\n".join(saved) + "\n"


def scrubbed(text: str, scratch: str) -> str:
    """Without this machine's paths and name."""
    # Git would take a file with a null byte for a binary one.
    text = text.replace("\0", "")
    text = re.sub(r"[^\s\"'(]*/site-packages/", "/site/", text)
    text = re.sub(rf"{re.escape(str(CACHE))}/[\w-]+", "/opt", text)
    text = re.sub(r"/\S*/work/(?=third_party|torch|aten|c10)", "/pytorch/", text)
    places = {collection.FOLDER: "/app", sys.prefix: "/opt", CHECKOUT: "/app", scratch: "/app"}
    for private, public in places.items():
        text = text.replace(str(private), public)
    for name in {socket.getfqdn(), socket.gethostname()} - {"localhost"}:
        text = re.sub(rf"\b{re.escape(name)}\b", "host", text)
    # A record in JSON may hold a whole traceback.
    return text if text.startswith("| {") else text[:MAX_LINE_LENGTH].rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    names = parser.parse_args().names or list(PROGRAMS)
    frameworks.download()
    isolation.isolate_environment()
    isolation.isolate_network()
    for name in names:
        (recording.FOLDER / f"{name}.txt").write_bytes(record(PROGRAMS[name]).encode())
        print(f"recorded {name}", flush=True)


if __name__ == "__main__":
    main()
