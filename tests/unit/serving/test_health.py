from datetime import timedelta

import pytest

from tests.builders import condition_of
from tests.unit.serving.test_status import crashed, roll_out, serving


@pytest.mark.parametrize(("minutes", "cause"), [(1, "exit code 3"), (60, "readiness probe")])
def test_a_crash_is_blamed_only_while_it_is_recent(minutes, cause):
    world, status = serving(), crashed(3)
    restarted = world.now - timedelta(minutes=minutes)
    status["containerStatuses"][0]["state"] = {"running": {"startedAt": restarted.isoformat()}}

    assert cause in condition_of(roll_out(world, status).status, "Ready")["message"]
