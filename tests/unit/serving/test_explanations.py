"""What `why` and `list` say of a service, from the status that the planner writes for a cluster."""

import msgspec

from slipway.backends.states import shown_summary
from slipway.cli.why import why_lines
from slipway.kube.objects import Workload
from slipway.output.watcher import Outcome
from tests.builders import model, service, waiting
from tests.unit.serving.cluster import AUTH, Cluster
from tests.unit.serving.planning import MAIN

PREDICTOR = "model-predictor"


def stored(cluster):
    return msgspec.convert(cluster.manifest, Workload)


def why(cluster):
    return "\n".join(why_lines(Outcome(stored(cluster)), shown_summary(stored(cluster)), []))


def test_a_model_is_asleep_then_waking_then_failing_to_wake():
    cluster = Cluster(service(model(), minReplicas=0)).run()
    assert why(cluster) == "InferenceService model is Ready"
    assert "holds the next request" in why(cluster.scale(PREDICTOR, 0).run())
    waking = why(cluster.scale(PREDICTOR, 1).run(stuck=[PREDICTOR]))
    assert ("is Ready: waking" in waking, "holds requests until" in waking) == (True, True)
    cluster.pods_of(PREDICTOR)[0]["status"] = waiting("ImagePullBackOff", "no such image", MAIN)
    failing = why(cluster.run(stuck=[PREDICTOR]))
    assert ("no such image" in failing, "answers 503" in failing) == (True, True)


def test_a_canarys_share_and_a_weaker_protection_are_told():
    cluster = Cluster(service(containers=[{"image": "mine:1"}], annotations={AUTH: "true"})).run()
    cluster.predictor.update(containers=[{"image": "mine:2"}], canaryTrafficPercent=10)
    summary = shown_summary(stored(cluster.run()))
    assert summary.message == "ready; 10% to the canary model-predictor-00002; needs a token"
    assert "Only a NetworkPolicy closes" in why(cluster)
