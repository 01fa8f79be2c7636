"""No object costs more than its limits allow to decode, check or plan."""

import difflib
import json
from decimal import Decimal

import msgspec
import pytest

from slipway.errors import MAX_PROBLEMS, Problem, suggest
from slipway.kube.decoding import decode_json, decode_object
from slipway.kube.limits import CUT_OFF, MAX_DEPTH, Unreadable
from slipway.kube.objects import Json, RelatedObject, SelectedObject, Workload
from slipway.kube.pods import Pod
from slipway.kube.quantities import parse_quantity
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.kinds import CONTROLLED, KINDS
from tests.builders import job, role
from tests.odd_objects import DEEP, misspelled_mounts, odd_objects, with_deep_values
from tests.unit.world import NOON, CompleteLookup


def stored(manifest, record=Workload, depth=1_100):
    return decode_object(with_deep_values(json.dumps(manifest), depth).encode(), record)


@pytest.mark.parametrize("part", ["spec", "status"])
@pytest.mark.parametrize("depth", [MAX_DEPTH - 1, 900, 1_100, 10_000])
def test_a_workload_that_is_too_deep_keeps_its_name_and_says_why(part, depth):
    workload = stored(job(Master=role()) | {part: {"a": DEEP, "after": '"[{\\'}}, depth=depth)
    assert isinstance(workload, Unreadable)
    assert (workload.metadata.name, getattr(workload, part)["after"]) == ("job", '"[{\\')
    assert workload.cause == f"{part}: is nested deeper than the limit of 64 levels"
    assert CUT_OFF in json.dumps(getattr(workload, part))


@pytest.mark.parametrize("depth", [MAX_DEPTH - 2, MAX_DEPTH - 1])
def test_check_and_the_operator_draw_the_limit_of_depth_at_one_place(cli, depth):
    manifest = job(Master=role()) | {"status": {"a": DEEP}}
    code, _, _ = cli(with_deep_values(json.dumps(manifest), depth))
    too_deep = depth == MAX_DEPTH - 1
    assert (code == 2) is too_deep
    assert isinstance(stored(manifest, depth=depth), Unreadable) is too_deep


def test_brackets_in_text_are_no_depth():
    text = '\\"' + "[{" * 2_000
    data = with_deep_values(json.dumps({"before": text, "deep": DEEP, "after": [{"b": text}]}))
    decoded = decode_json(data.encode(), Json)
    assert (decoded["before"], decoded["after"]) == (text, [{"b": text}])


def test_a_referent_that_is_too_deep_keeps_its_other_fields():
    referent = stored({"metadata": {"name": "a"}, "spec": {"deep": DEEP, "disabled": True}}, RelatedObject)
    assert referent.spec["disabled"]
    assert CUT_OFF in json.dumps(referent.spec)


MISTYPED = {
    "a member's spec": (SelectedObject, {"spec": {"replicas": "two"}}),
    "a pod's time": (Pod, {"status": {"containerStatuses": [{"name": "a", "restartCount": "0000"}]}}),
    "a workload's spec": (Workload, {"spec": []}),
    "a label": (Workload, {"metadata": {"name": "job", "uid": "1", "labels": {"a": 1}}}),
}


@pytest.mark.parametrize(("record", "fields"), MISTYPED.values(), ids=MISTYPED)
def test_an_object_with_a_mistyped_field_keeps_its_identity(record, fields):
    decoded = stored(job(Master=role()) | {"metadata": {"name": "job", "uid": "1"}} | fields, record)
    assert (decoded.metadata.name, decoded.metadata.uid) == ("job", "1")
    assert isinstance(decoded, Unreadable) == (record is Workload)


def test_a_spec_of_too_many_values_is_refused_and_not_kept_in_memory(cli):
    manifest = job(Master=role(args=["a"] * 50_000), run_policy={"suspend": True})
    assert stored(manifest).spec == {"runPolicy": {"suspend": True}}
    code, out, err = cli(json.dumps(manifest))
    assert (code, "more than the limit of 50,000 values" in out + err) == (2, True)


def test_thousands_of_misspelled_mounts_cost_few_comparisons(monkeypatch):
    compared = []
    ratio = difflib.SequenceMatcher.ratio

    def counted(matcher):
        compared.append(matcher.a)
        assert len(compared) <= 100
        return ratio(matcher)

    monkeypatch.setattr(difflib.SequenceMatcher, "ratio", counted)
    problems = list(KINDS["PyTorchJob"].check(stored(misspelled_mounts())))
    assert problems[0].remedy == "did you mean 'volume-of-training-data-0'?"
    assert len(problems) <= MAX_PROBLEMS + 1


def test_a_problem_is_short_whatever_it_quotes():
    long = "a" * 100_000
    assert len(str(Problem(("spec", long), long, long))) < 2_200
    assert len(suggest("?", [f"{long}{number}" for number in range(1_000)])) < 3_000


def test_a_quantity_has_a_bounded_size():
    assert parse_quantity("1e999E") == Decimal(2**63 - 1)
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity("9" * 100_000)


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_every_planner_answers_odd_objects_with_a_small_status(first_seed):
    for seed in range(first_seed, first_seed + 50):
        objects = odd_objects(seed, most_replicas=50)
        for each in objects:
            each["metadata"] |= {"namespace": "team", "uid": "owner"}
        workloads = list(map(stored, objects))
        settings = Settings(gang_scheduler="volcano" if seed % 2 else "")
        lookup = CompleteLookup(msgspec.to_builtins(workloads), "team", settings)
        for workload in workloads:
            if workload.kind in CONTROLLED and not isinstance(workload, Unreadable):
                plan = CONTROLLED[workload.kind].plan(workload, Observed(NOON, lookup, settings=settings))
                built = [each.build() for each in plan.children or () if each.build]
                assert len(json.dumps(plan.status)) < 64 * 2**10, seed
                assert all(len(json.dumps(each)) < 2 * 2**20 for each in built), seed
