"""What the buttons beside a canary do, in both of KServe's spellings."""

import msgspec

from slipway.backends.edits import manifest_of, merge_patch
from slipway.kube.objects import Workload
from slipway.ui.canaries import canaries_of, promoted, rolled_back
from tests.builders import model, service


def stored(status, **spec):
    manifest = service(model(storageUri="s3://models/one"))
    manifest["spec"]["predictor"] |= spec.pop("predictor")
    manifest["spec"] |= spec
    return msgspec.convert(manifest | {"status": status}, Workload)


def by_percent(percent, **revisions):
    names = {f"{key}Revision": name for key, name in revisions.items()}
    return stored({"components": {"predictor": names}}, predictor={"canaryTrafficPercent": percent})


def change(action, workload):
    before = manifest_of(workload)
    return merge_patch(before, action(before, canaries_of(workload)[0]))["spec"]


def test_a_revision_is_a_canary_only_beside_another():
    assert canaries_of(by_percent(10, latestCreated="a", latestReady="a", latestRolledout="a")) == []
    (starting,) = canaries_of(by_percent(10, latestCreated="b", latestReady="a", latestRolledout="a"))
    assert (starting.name, starting.stable, starting.ready, starting.promoted) == ("b", "a", False, False)
    done = by_percent(100, latestCreated="b", latestReady="b", latestRolledout="b", previousRolledout="a")
    assert [(each.stable, each.promoted) for each in canaries_of(done)] == [("a", True)]
    assert change(rolled_back, done) == {"predictor": {"canaryTrafficPercent": 0}}


def test_a_named_canary_takes_the_predictors_place_at_the_predictors_size():
    fields = {"name": "two", "minReplicas": 1, "model": {"storageUri": "s3://models/two"}}
    workload = stored(
        {"canaryStatuses": [{"name": "two", "ready": True, "trafficPercent": 10}]},
        predictor={"minReplicas": 3, "maxReplicas": 6},
        canary=[{"trafficPercent": 10, "predictor": fields}],
    )
    assert change(promoted, workload) == {
        "canary": None,
        "predictor": {"name": "two", "model": {"storageUri": "s3://models/two"}},
    }
    assert change(rolled_back, workload) == {"canary": [{"trafficPercent": 0, "predictor": fields}]}
