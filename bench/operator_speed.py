"""The operator under many and large jobs, beside a raw client, the Job controller and Kubeflow's operator.

Each measurement has a new control plane with no node, and contenders take turns within a round. Kubeflow's
operator takes part if SLIPWAY_TRAINING_OPERATOR and SLIPWAY_TRAINING_OPERATOR_SOURCE name a build of it. At
its defaults it gets one round, since its limit of 20 requests a second decides its time. KServe's controller
is named likewise, in SLIPWAY_KSERVE and SLIPWAY_KSERVE_SOURCE. The benchmark needs Linux.
"""

import argparse
import asyncio
import json
import os
import platform
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from bench.operators import report
from bench.operators.api import connect
from bench.operators.contenders import CONTENDERS, KSERVE, KSERVE_TUNED, UPSTREAM, UPSTREAM_TUNED
from bench.operators.plane import Plane
from bench.operators.rows import ROWS, Measurement
from bench.operators.trials import Figures, TrialSetup
from slipway.kube.objects import Json
from tests.harness import downloads, isolation
from tests.harness.upstream import TrainingOperator
from tests.harness.upstream_kserve import KServe

PEERS = {TrainingOperator: (UPSTREAM, UPSTREAM_TUNED), KServe: (KSERVE, KSERVE_TUNED)}
# By contender, the CRDs that it has installed, as etcd holds them.
_definitions: dict[str, list[Json]] = {}


async def measure(row: Measurement, contender: str, scale: float) -> Figures:
    with Plane(_definitions.get(contender, ())) as plane, ExitStack() as stack:
        async with connect(plane) as api:
            figures = await row.trial(TrialSetup(plane, api, stack, contender, scale))
        if CONTENDERS[contender].reuses_definitions:
            _definitions[contender] = plane.stored_definitions()
    return figures


def turns(row: Measurement, chosen: list[str], number: int) -> list[str]:
    """Who runs in this round. Each round begins with another."""
    due = [
        each for each in row.contenders if each in chosen and not (number and (row.once or each == UPSTREAM))
    ]
    first = number % len(due) if due else 0
    return due[first:] + due[:first]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS)
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size; the goals are for 1")
    parser.add_argument(
        "--record", type=Path, help="a JSON file of every figure; rounds in it are not run again"
    )
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the times in")
    options = parser.parse_args()
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be above 0")
    return options


def main() -> None:
    options = parse_options()
    record = {"scale": options.scale, "rows": {}}
    if options.record and options.record.exists():
        record = json.loads(options.record.read_text())
        if record["scale"] != options.scale:
            sys.exit(f"{options.record} was measured at --scale {record['scale']}")
    chosen = options.contenders
    for peer, contenders in PEERS.items():
        if not os.environ.get(peer.variable):
            print(f"{peer.variable} is not set, so {peer.name} is left out", file=sys.stderr)
            chosen = [each for each in chosen if each not in contenders]
    isolation.isolate_environment()
    # An installed operator starts from byte code.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    downloads.control_plane_programs()
    if not isolation.isolate_network():
        sys.exit("this benchmark needs Linux, and root or user namespaces")

    results: report.Results = record["rows"]
    for number in range(options.rounds):
        for name in options.rows:
            for contender in turns(ROWS[name], chosen, number):
                if len(results.get(name, {}).get(contender, ())) > number:
                    continue
                start = time.monotonic()
                figures = asyncio.run(measure(ROWS[name], contender, options.scale))
                results.setdefault(name, {}).setdefault(contender, []).append(figures)
                if options.record:
                    options.record.write_text(json.dumps(record, indent=1) + "\n")
                print(
                    f"round {number + 1}, {name}, {contender}: took {time.monotonic() - start:.0f} s",
                    file=sys.stderr,
                )

    print(
        f"Scale {options.scale:g}, {os.cpu_count()} {platform.machine()} cores. Medians, with their ranges."
    )
    print(*report.lines(results), sep="\n")
    if options.chart:
        options.chart.write_text(report.chart(results))


if __name__ == "__main__":
    main()
