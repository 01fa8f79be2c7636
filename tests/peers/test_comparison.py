"""The corpus's jobs under Slipway and under the operators that it replaces, each on a cluster of its own."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pytest

from tests.harness import CHECKOUT
from tests.harness.control_plane import ControlPlane
from tests.harness.corpus import ABSENT, job_files
from tests.harness.packagers import parse
from tests.harness.upstream import MpiOperator, Peer, TrainingOperator
from tests.peers import serving_listed
from tests.peers.differences import differences
from tests.peers.installed import install, slipway_operator
from tests.peers.listed import LISTED
from tests.peers.stories import STORIES, play


class Comparison(NamedTuple):
    """An upstream operator, and the stories that are played under both it and Slipway."""

    version: str
    peer: type[Peer]
    # Its own pace would be taken for idleness.
    flags: Sequence[str]
    stories: Sequence[str]

    @property
    def jobs(self):
        return {
            f"{file.parent.name}/{file.stem}": manifest
            for file in job_files()
            for manifest in parse(file.read_text())
            if manifest["apiVersion"] == f"kubeflow.org/{self.version}"
        }


_FAST = ("--kube-api-qps=1000", "--kube-api-burst=1000")
COMPARISONS = {
    each.version: each
    for each in (
        Comparison("v1", TrainingOperator, (*_FAST, "--controller-threads=4"), list(STORIES)),
        # The other stories need policies that this version lacks, or pauses of ten seconds.
        Comparison(
            "v2beta1",
            MpiOperator,
            (*_FAST, "--controller-queue-rate-limit=1000"),
            ("success", "clean-up", "worker-failure", "fatal-eviction", "loss", "suspension"),
        ),
    )
}


def under_upstream(comparison):
    with ControlPlane() as plane, comparison.peer(plane, *comparison.flags):
        return play(plane, comparison.jobs, comparison.stories)


def under_slipway(comparison, plane):
    install(plane)
    with slipway_operator(plane):
        return play(plane, comparison.jobs, comparison.stories)


@pytest.mark.parametrize("version", COMPARISONS)
def test_every_difference_is_listed(spare_plane, version):
    comparison = COMPARISONS[version]
    if not comparison.jobs:
        pytest.skip(ABSENT)
    theirs = under_upstream(comparison)
    ours = under_slipway(comparison, spare_plane)
    assert [each.refusal for each in (*theirs.values(), *ours.values()) if each.refusal] == []
    found = [f"{' '.join(key)} {each}" for key in theirs for each in differences(theirs[key], ours[key])]
    listed = {
        words: [line for line in found if any(re.fullmatch(each, line) for each in patterns)]
        for words, patterns in LISTED.items()
    }
    print(f"{len(comparison.jobs)} jobs in {len(comparison.stories)} stories; {len(found)} differences:")
    print(*(f"{len(lines):6} {words}" for words, lines in listed.items() if lines), sep="\n")
    unlisted = sorted(set(found).difference(*listed.values()))
    assert not unlisted, "\n".join(unlisted)


def test_the_manual_has_every_listed_difference():
    manual = (CHECKOUT / "docs/compatibility.md").read_text()
    rows = [line for line in manual.splitlines() if line.startswith("|")]
    assert [words for words in LISTED | serving_listed.LISTED if not any(words in row for row in rows)] == []
