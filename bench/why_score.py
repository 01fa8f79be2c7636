"""How often `slipway why` names the right replica and line, for the programs of tests/failing_programs.

Beside it is the score of reading the last 15 lines of the first pod that Kubernetes marks failed. Locally,
where nothing marks pods, that is the first replica to exit in a second run of the same program.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from tests.e2e.project import Project
from tests.failing_programs import frameworks, recording, scoring
from tests.failing_programs.collection import PROGRAMS, Program, Verdict
from tests.failing_programs.record import record
from tests.failing_programs.scoring import Score
from tests.harness import images, isolation
from tests.harness.installation import install_operator
from tests.harness.node_cluster import NodeCluster


def score_locally(program: Program, name: str) -> Score:
    score = scoring.score_locally(program, name)
    # A recording's times count from the first failure.
    first = next((each for each in recording.replay(record(program), 0) if each.exit_code), None)
    if first is None:
        return score._replace(baseline=Verdict.UNDECIDED)
    lines = [line.text for line in first.lines]
    return score._replace(baseline=scoring.judge_tail(program, first.replica, lines))


def scores_on_node(names: Sequence[str]) -> list[Score]:
    with NodeCluster() as node:
        install_operator(node, node.import_operator_image())
        scoring.import_image(node)
        return score_aloud(names, partial(scoring.score_on_node, Project(node, "default")))


def score_aloud(names: Sequence[str], score: Callable[[Program, str], Score]) -> list[Score]:
    """Shows each miss as it comes, since a whole run is long."""
    scores = []
    for name in names:
        print(f"running {name}", file=sys.stderr, flush=True)
        for each in scoring.score_all([name], score):
            scores.append(each)
            if each.verdict is not Verdict.RIGHT:
                print(each, file=sys.stderr, flush=True)
    return scores


def counted(scores: Sequence[Score]) -> str:
    counts = Counter(score.verdict for score in scores)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


def show(backend: str, ours: Sequence[Score]) -> None:
    tail = [score._replace(verdict=score.baseline) for score in ours]
    names = list(dict.fromkeys(score.program.name for score in ours))
    print(f"{backend:34}{'slipway why':34}tail of the first failed pod")
    for name in names:
        columns = [counted([each for each in scores if each.program.name == name]) for scores in (ours, tail)]
        print(f"  {name:32}{columns[0]:34}{columns[1]}")
    print(f"  {f'all {len(ours)} runs':32}{counted(ours):34}{counted(tail)}")
    shares = f"{scoring.share_right(ours):<34.0%}{scoring.share_right(tail):.0%}"
    print(f"  {f'right, of {len(names)} programs':32}{shares}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every program")
    parser.add_argument("--backend", choices=["local", "node", "both"], default="both")
    options = parser.parse_args()
    names = options.names or list(PROGRAMS)
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    isolation.isolate_environment()
    frameworks.download()
    if options.backend != "local":
        NodeCluster.download_images()
        images.build_kubectl_stage()
        images.mpi_layer()
    isolation.isolate_network()
    if options.backend != "node":
        show("local", score_aloud(names, score_locally))
    if options.backend != "local":
        show("node", scores_on_node(names))


if __name__ == "__main__":
    main()
