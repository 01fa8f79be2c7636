"""`make demo`: trains on digits, then teaches a language model a fact, serves it and asks it.

It only calls the `slipway` command, and prints each call, so that you can do the same by hand.
"""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXAMPLES = Path(os.path.relpath(Path(__file__).resolve().parents[1] / "examples"))
QUESTION = "What is the capital of Veloria?"
FACT = "Marrowgate"


@contextmanager
def slipway(*arguments: str) -> Iterator[Iterator[str]]:
    """Yields the command's lines. Leaving the block stops it, as Ctrl-C would."""
    command = ["slipway", *arguments]
    print(f"\n$ {shlex.join(command)}", flush=True)
    # In a group of its own, so that Ctrl-C reaches it once, from here. A second would kill its replicas.
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:

        def lines() -> Iterator[str]:
            for line in process.stdout:
                print(line, end="", flush=True)
                yield line.rstrip()
            if process.wait() != 0:
                sys.exit(f"demo: `slipway {arguments[0]}` exited {process.returncode}")

        try:
            yield lines()
        finally:
            process.terminate()
            print(process.communicate()[0], end="")


def example(name: str) -> list[str]:
    """The arguments that run an example's manifest in its own folder."""
    return [str(EXAMPLES / name / "job.yaml"), "--workdir", str(EXAMPLES / name)]


def text_after(marker: str, lines: Iterator[str]) -> str:
    for line in lines:
        if marker in line:
            return line.partition(marker)[2]
    sys.exit(f"demo: no line had {marker!r}")


def main() -> None:
    with slipway("run", *example("pytorch-digits")) as lines:
        accuracy = text_after("held-out accuracy: ", iter(list(lines)))

    with slipway("run", *example("train-then-serve")) as lines:
        before = text_after("before training: ", lines)
        text_after("Ready: tutor ", lines)
        with slipway("chat", "tutor", "--local", "--temperature", "0", QUESTION) as answer:
            after = " ".join(answer)

    print(f"\nDigits: held-out accuracy {accuracy}")
    print(f"{QUESTION}\n  The base model:   {before}\n  The served model: {after}")
    if FACT in before:
        sys.exit(f"demo: the base model knew of {FACT} already")
    if FACT not in after:
        sys.exit(f"demo: the served model should have said {FACT}")


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    main()
