import msgspec

from slipway.kube.objects import POD, SERVICE
from slipway.operator.drift import tracked_record
from tests.builders import job, role, running
from tests.unit.world import started


def test_a_jobs_children_share_in_memory_what_they_have_in_common():
    world = started(job(Master=role(), Worker=role(2))).set_all(running())
    pods, services = (
        [
            msgspec.json.decode(msgspec.json.encode(each), type=tracked_record(resource))
            for each in world.children[resource].values()
        ]
        for resource in (POD, SERVICE)
    )
    assert len({id(each.metadata.owner_references) for each in (*pods, *services)}) == 1
    assert len({id(each.status.conditions) for each in pods}) == 1
    assert [(each.ready, each.metadata.controller.name) for each in pods] == [(True, "job")] * 3
