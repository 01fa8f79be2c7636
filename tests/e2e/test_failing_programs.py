"""`slipway why` on real programs that fail in pods. bench/why_score.py runs the whole collection."""

from functools import partial

import pytest

from tests.failing_programs.scoring import QUICK, assert_good_enough, import_image, score_all, score_on_node


@pytest.mark.slow
@pytest.mark.usefixtures("failing_programs", "failing_programs_image")
def test_why_names_the_replica_and_its_line(project):
    assert_good_enough(score_all(QUICK, partial(score_on_node, project)))


@pytest.fixture
def failing_programs_image(node):
    import_image(node)
