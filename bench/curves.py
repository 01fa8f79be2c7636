"""A job with a million logged points, on its page in a real browser.

The job is a local run, since a kubelet keeps only the last 10 MiB of a log. A long log is first drawn from an
even sample of its lines, and then from all of them; both times are given, from the click on the job's name.
Memory is the kernel's figure for the server's process.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from bench.dashboard import mib, verdict
from tests.harness.dashboard import Dashboard, chromium, tab

GOAL_MS = 1000
GOAL_MIB = 50
SPIKE = 99
PROGRAM = f"""
import math, sys
points = int(sys.argv[1])
for step in range(points):
    loss = {SPIKE} if step == points // 3 + 7 else 3 * math.exp(-4 * step / points) + math.sin(step) / 10
    print(f"step={{step}} loss={{loss:.5f}}")
"""


class Round(NamedTuple):
    first_ms: float
    whole_ms: float
    growth_mib: float


def open_the_page(browser: Any, folder: Path) -> Round:
    """Each round has a new server and a new browser context, so nothing is cached."""
    with Dashboard("--local", cwd=folder) as dashboard, tab(browser) as page:
        page.goto(dashboard.link)
        link = page.get_by_role("link", name="million")
        link.wait_for()
        before = mib(dashboard, "VmRSS")
        began = time.perf_counter()
        link.dispatch_event("click")
        page.locator(".chart canvas").wait_for()
        first = time.perf_counter() - began
        page.locator("[data-state=whole] canvas").wait_for(timeout=300_000)
        whole = time.perf_counter() - began
        growth = mib(dashboard, "VmHWM") - before
    return Round(first * 1000, whole * 1000, growth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        (folder / "train.py").write_text(PROGRAM)
        command = ["slipway", "run", "--processes", "--name=million", "--", sys.executable, "train.py"]
        subprocess.run([*command, str(options.points)], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        rounds = [open_the_page(browser, folder) for _ in range(options.rounds)]
        began = time.perf_counter()
        drawn = subprocess.check_output(["slipway", "metrics", "million", "--local"], cwd=folder, text=True)
        terminal = time.perf_counter() - began
    assert f" {SPIKE} ┤" in drawn, "the one spike was lost"
    first = statistics.median(each.first_ms for each in rounds)
    whole = statistics.median(each.whole_ms for each in rounds)
    growth = max(each.growth_mib for each in rounds)
    print(f"{options.points:,} points, one to a line; medians of {options.rounds} rounds")
    print(f"first drawn, from a sample: {first:.0f} ms ({verdict(first, GOAL_MS)})")
    print(f"drawn from every point: {whole:.0f} ms")
    print(f"the server grew by at most {growth:.0f} MiB ({verdict(growth, GOAL_MIB)})")
    print(f"slipway metrics, from every point: {terminal * 1000:.0f} ms")


if __name__ == "__main__":
    main()
