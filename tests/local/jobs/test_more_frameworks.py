"""Programs that need all their ranks. The frameworks are large, so only `make test-all` runs these."""

import os

import pytest

from tests.builders import job
from tests.local.jobs.more_frameworks import CASES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", CASES)
def test_three_ranks_each_add_their_part(folder, more_frameworks, kind):
    program, roles = CASES[kind]
    (folder.path / "train.py").write_text(program)
    env = os.environ | {"PATH": f"{more_frameworks}{os.pathsep}{os.environ['PATH']}"}
    result = folder.run(job(kind, **roles), env=env)
    assert (result.returncode, result.stdout.count("total 111")) == (0, 3), result.stdout
