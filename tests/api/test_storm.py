"""Each kind of fault, briefly. `make soak` goes on for twenty minutes."""

import asyncio
import os

import pytest

from tests.api.storm.admin import until
from tests.api.storm.stories import STORIES
from tests.api.storm.storm import storm
from tests.harness.control_plane import ControlPlane

# Any shorter, and a leader on a busy machine would lose the Lease with no fault to blame.
SHORT_LEASE = (
    "--leader-elect-lease-duration=7s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=1s",
)


@pytest.fixture
def spare_plane():
    # After a restart, that check may refuse every child for 30 seconds. The soak has the time for it.
    with ControlPlane(checks_owners=False) as plane:
        yield plane


async def test_every_workload_ends_as_it_would_have_without_the_faults(spare_plane):
    async with storm(spare_plane, int(os.environ.get("SEED", 1)), lanes=8) as it:
        faults = it.faults
        weather = [
            faults.throttle,
            faults.fail_requests,
            faults.delay_pod_events,
            faults.hang_watches_for_a_while,
            faults.restart_etcd,
        ]
        it.chance("order").shuffle(weather)
        await asyncio.gather(faults.inflict(*[faults.kill] * 4), faults.inflict(*weather))
        await it.bring_the_late_kind()
        if not faults.histories_lost():
            # On a busy machine, etcd's restart can fall between a kill and the next operator's watches.
            await faults.inflict(faults.compact_history)
            await until(faults.histories_lost, "a watch to lose its place")
        await faults.hold_an_election(*SHORT_LEASE)
        await faults.inflict(faults.stop_cleanly, faults.freeze_past_the_lease)
    assert {each.__name__ for each in STORIES} <= it.told.keys()
    assert faults.histories_lost()
