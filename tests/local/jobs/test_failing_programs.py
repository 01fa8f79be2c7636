"""`slipway why` on real programs that fail. bench/why_score.py runs the whole collection."""

import pytest

from tests.failing_programs.scoring import QUICK, assert_good_enough, score_all, score_locally


@pytest.mark.slow
@pytest.mark.usefixtures("failing_programs")
def test_why_names_the_replica_and_its_line():
    assert_good_enough(score_all(QUICK, score_locally))
