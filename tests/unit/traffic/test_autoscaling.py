"""The autoscaler, driven a second at a time on a clock of the test's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from slipway.traffic.autoscaling import MAX_START_SECONDS, ReplicaChooser, leads, replicas_on_waking
from slipway.traffic.load import LoadTotals
from slipway.traffic.load_history import LoadHistory
from slipway.traffic.table import ScalingRule

# One pod for every 10 requests at once.
RULE = ScalingRule(min_replicas=0, max_replicas=50, target=10, utilization_percent=100)


class Simulation:
    """A Deployment that does what the autoscaler says, and whose pods are ready a second later."""

    def __init__(self, rule=RULE, replicas=1):
        self.rule = rule
        self.replicas = replicas
        self.pods_start = True
        self.now = 0
        self.totals = {"a": LoadTotals()}
        self.chooser = ReplicaChooser(self.now)

    def run(self, seconds, concurrency=0, rate=0, *, peer=0, silent=False):
        """`concurrency` and `rate` are this replica's, and `peer` is the concurrency at another."""
        for _ in range(seconds):
            self.now += 1
            self.count("a", concurrency, rate)
            if peer or silent or "b" in self.totals:
                self.count("b", peer, 0)
            loads = self.totals | ({"b": None} if silent else {})
            self.chooser.observe(self.rule, self.now, self.replicas if self.pods_start else 0, loads)
            self.replicas = self.chooser.choose(self.rule, self.replicas)
        return self.replicas

    def count(self, replica, concurrency, rate):
        old = self.totals.get(replica, LoadTotals())
        self.totals[replica] = LoadTotals(old.requests + rate, old.request_seconds + concurrency, concurrency)


STEADY = {
    "a full pod is one pod": ({}, {"concurrency": 10}, 1),
    "any more is two": ({}, {"concurrency": 11}, 2),
    "the aim is a share of the target": ({"utilization_percent": 70}, {"concurrency": 70}, 10),
    "requests a second": ({"metric": "rps", "target": 200}, {"rate": 900}, 5),
    "a peer's load counts": ({}, {"concurrency": 15, "peer": 15}, 3),
    "the maximum": ({"max_replicas": 4}, {"concurrency": 400}, 4),
    "the minimum": ({"min_replicas": 3}, {}, 3),
    "any load gets the activation scale": ({"activation_replicas": 3}, {"concurrency": 1}, 3),
    "no load gets nothing": ({"activation_replicas": 3}, {}, 0),
    "requests too short to be seen in flight keep a pod": ({}, {"rate": 1}, 1),
    "a long stream keeps a pod, with no request beginning": ({"metric": "rps"}, {"concurrency": 1}, 1),
}


@pytest.mark.parametrize(("changes", "load", "expected"), STEADY.values(), ids=STEADY)
def test_a_steady_load_settles(changes, load, expected):
    assert Simulation(replace(RULE, **changes)).run(200, **load) == expected


def test_a_burst_is_met_within_the_panic_window_and_kept_for_a_stable_one():
    model = Simulation()
    assert model.run(100, 5) == 1
    assert model.run(6, 100) == 10
    assert model.run(54, 5) == 10
    assert model.run(20, 5) == 1


def test_a_mild_rise_waits_for_the_stable_window():
    model = Simulation(replicas=4)
    model.run(200, 40)
    assert model.run(10, 70) == 5
    assert model.run(50, 70) == 7


def test_it_shrinks_by_at_most_half_at_a_time():
    model = Simulation(replicas=40)
    model.run(59, 1)
    assert [model.run(1, 1) for _ in range(5)] == [20, 10, 5, 2, 1]


def test_a_new_gateway_shrinks_nothing_until_it_has_seen_a_window():
    model = Simulation(replicas=5)
    assert model.run(59) == 5
    assert model.run(3) == 0


def test_nothing_shrinks_while_a_peer_is_silent_and_its_return_is_no_burst():
    model = Simulation()
    assert model.run(200, 20, peer=10) == 3
    assert model.run(200, 0, peer=10, silent=True) == 3
    assert model.run(2, 0, peer=10) == 1


@pytest.mark.parametrize(
    ("changes", "idle_seconds"),
    [
        ({}, 60),
        ({"window_seconds": 6}, 6),
        ({"retention_seconds": 30}, 90),
        ({"scale_down_delay_seconds": 40}, 100),
    ],
)
def test_it_sleeps_when_it_has_been_idle_for_long_enough(changes, idle_seconds):
    model = Simulation(replace(RULE, **changes))
    model.run(200, rate=1)
    assert model.run(idle_seconds - 1) == 1
    assert model.run(1) == 0


def test_the_scale_down_delay_keeps_the_highest_recent_answer():
    model = Simulation(replace(RULE, scale_down_delay_seconds=300))
    model.run(200, 30)
    assert model.run(300, 1) == 3
    assert model.run(60, 1) == 1


def test_a_starting_pod_is_kept_after_its_caller_has_left_and_then_gets_a_whole_window():
    model = Simulation(replicas=0)
    model.pods_start = False
    assert model.run(1, 1) == 1
    assert model.run(900) == 1
    model.pods_start = True
    assert model.run(60) == 1
    assert model.run(1) == 0


def test_a_pod_that_never_starts_is_given_up():
    model = Simulation(replicas=0)
    model.pods_start = False
    model.run(1, 1)
    assert model.run(MAX_START_SECONDS - 1) == 1
    assert model.run(2) == 0


def test_a_minimum_that_falls_to_zero_is_followed_by_a_whole_window():
    model = Simulation(replace(RULE, min_replicas=1))
    model.run(200)
    model.rule = RULE
    assert model.run(59) == 1
    assert model.run(1) == 0


def test_beside_an_hpa_it_only_moves_to_and_from_zero():
    model = Simulation(replace(RULE, metric="activity"), replicas=0)
    assert model.run(100, 500) == 1
    model.replicas = 7
    assert model.run(100, 1) == 7
    assert model.run(59) == 7
    assert model.run(1) == 0


@pytest.mark.parametrize(
    ("changes", "expected"), [({}, 1), ({"activation_replicas": 3}, 3), ({"min_replicas": 2}, 2)]
)
def test_waking_asks_for_the_activation_scale(changes, expected):
    assert replicas_on_waking(replace(RULE, **changes)) == expected


def test_a_peer_that_restarts_takes_no_load_away():
    history = LoadHistory(0)
    history.add(1, {"a": LoadTotals(500, 5000, 2)}, 60)
    history.add(2, {"a": LoadTotals(502, 5002, 2)}, 60)
    history.add(3, {"a": LoadTotals(2, 1, 2)}, 60)
    assert history.mean(60).concurrency == 2


def test_the_lowest_ready_name_leads():
    assert [leads(name, ["b", "c"]) for name in "abc"] == [False, True, False]
    assert leads("a", [])


RULES = st.builds(
    lambda minimum, room, **fields: ScalingRule(
        min_replicas=minimum, max_replicas=max(1, minimum + room), **fields
    ),
    minimum=st.integers(0, 3),
    room=st.integers(0, 30),
    metric=st.sampled_from(["concurrency", "rps"]),
    target=st.floats(0.5, 100),
    window_seconds=st.integers(6, 20),
    activation_replicas=st.integers(1, 4),
    scale_down_delay_seconds=st.integers(0, 10),
)
SECONDS = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300), st.booleans()), max_size=40)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(RULES, SECONDS)
def test_any_load_stays_within_the_bounds_has_a_pod_and_ends_at_the_minimum(rule, seconds):
    model = Simulation(rule)
    for concurrency, rate, silent in seconds:
        before = model.replicas
        replicas = model.run(1, concurrency, rate, silent=silent)
        assert rule.min_replicas <= replicas <= rule.max_replicas
        assert replicas > 0 or not concurrency
        assert replicas >= before or not silent
    assert model.run(100) == rule.min_replicas
