"""The edit form changes what its user changed, and nothing else."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.backends.edits import conflicts, merge_patch
from slipway.ui.hardware import Hardware, with_current
from slipway.ui.model_fields import edited, values_of

AUTH = "security.opendatahub.io/enable-auth"
CONNECTION = "opendatahub.io/connections"
PROFILE = "opendatahub.io/hardware-profile-name"
HARDWARE = {"amd.com/gpu": Hardware("AMD", "Accelerators", accelerator="amd.com/gpu")}
GPUS = {"limits": {"habana.ai/gaudi": "2", "cpu": "4"}, "requests": {"habana.ai/gaudi": "2", "cpu": "1"}}


def manifest(predictor, annotations=None):
    metadata = {"name": "m", "namespace": "n"} | ({"annotations": annotations} if annotations else {})
    return {"metadata": metadata, "spec": {"predictor": predictor, "transformer": {"minReplicas": 3}}}


def model(**fields):
    return {
        "model": {"modelFormat": {"name": "onnx", "version": "1"}, "args": ["-v"], **fields},
        "timeout": 9,
    }


BY_URI = manifest(model(storageUri="s3://b/m", storage={"key": "keys"}, resources=GPUS))
BY_KEY = manifest(model(storage={"key": "minio", "path": "m", "parameters": {"region": "r"}}), {AUTH: "True"})
BY_ANNOTATION = manifest(model(), {CONNECTION: "minio", PROFILE: "big"})
SHORTHAND = manifest({"sklearn": {"storageUri": "gs://b/m"}, "minReplicas": 0, "maxReplicas": 4})
OWN_CONTAINER = manifest({"containers": [{"image": "a"}], "canaryTrafficPercent": 0})
SEVERAL_SOURCES = manifest(model() | {"storageUris": [{"uri": "s3://b/m"}]})


def in_model(**fields):
    return {"spec": {"predictor": {"model": fields}}}


def in_predictor(**fields):
    return {"spec": {"predictor": fields}}


EDITS = {
    "a URI keeps its credentials": (BY_URI, {"location": "s3://b/n"}, in_model(storageUri="s3://b/n")),
    "a path keeps its parameters": (BY_KEY, {"location": "/n/"}, in_model(storage={"path": "n"})),
    "a connection gives way to a URI": (
        BY_KEY,
        {"connection": "", "location": "hf://a/b"},
        in_model(storage=None, storageUri="hf://a/b"),
    ),
    "a URI gives way to a connection": (
        BY_URI,
        {"connection": "minio", "location": "n"},
        in_model(storage={"key": "minio", "path": "n"}, storageUri=None),
    ),
    "an annotated connection stays one": (
        BY_ANNOTATION,
        {"location": "n"},
        {"metadata": {"annotations": {"opendatahub.io/connection-path": "n"}}},
    ),
    "a count keeps the CPUs, and an accelerator that no runtime recommends": (
        BY_URI,
        {"count": "4"},
        in_model(resources={"limits": {"habana.ai/gaudi": 4}, "requests": {"habana.ai/gaudi": None}}),
    ),
    "a profile gives way to an accelerator": (
        BY_ANNOTATION,
        {"hardware": "amd.com/gpu"},
        {"metadata": {"annotations": {PROFILE: None}}} | in_model(resources={"limits": {"amd.com/gpu": 1}}),
    ),
    "a shorthand stays one": (
        SHORTHAND,
        {"location": "gs://b/n"},
        in_predictor(sklearn={"storageUri": "gs://b/n"}),
    ),
    "a shorthand cannot have another format": (
        SHORTHAND,
        {"format": "onnx"},
        in_predictor(sklearn=None, model={"storageUri": "gs://b/m", "modelFormat": {"name": "onnx"}}),
    ),
    "it stops sleeping": (SHORTHAND, {"sleeps": "", "replicas": "2"}, in_predictor(minReplicas=2)),
    "it may sleep": (BY_URI, {"sleeps": "on", "most": "3"}, in_predictor(minReplicas=0, maxReplicas=3)),
    "it is protected": (BY_URI, {"auth": "on"}, {"metadata": {"annotations": {AUTH: "true"}}}),
    "it is opened": (BY_KEY, {"auth": ""}, {"metadata": {"annotations": None}}),
    "a canary ends": (OWN_CONTAINER, {"canary": ""}, in_predictor(canaryTrafficPercent=None)),
    "a field that is not shown is not written": (SEVERAL_SOURCES, {"location": "s3://b/n"}, {}),
}


@pytest.mark.parametrize(("start", "typed", "patch"), EDITS.values(), ids=EDITS)
def test_an_edit_touches_only_its_own_fields(start, typed, patch):
    untouched = copy.deepcopy(start)
    values = values_of(start)
    hardware = with_current(HARDWARE, values.get("hardware", ""))
    assert edited(start, values, hardware) == start
    assert merge_patch(start, edited(start, values | typed, hardware)) == patch
    assert start == untouched


def patched(value, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(value) if isinstance(value, dict) else {}
    for key, each in patch.items():
        if each is None:
            result.pop(key, None)
        else:
            result[key] = patched(result.get(key), each)
    return result


def objects(values):
    return st.dictionaries(st.sampled_from("abc"), values, max_size=3)


OBJECTS = objects(st.recursive(st.sampled_from([1, 2, "a", [1], []]), objects, max_leaves=5))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(OBJECTS, OBJECTS)
def test_the_patch_turns_the_one_into_the_other(before, after):
    assert patched(before, merge_patch(before, after)) == after
    assert list(conflicts(before, after, before)) == []


def test_only_a_field_that_both_have_changed_is_a_conflict():
    before = {"spec": {"a": 1, "b": 1, "list": [1], "gone": {"x": 1}}}
    mine = {"spec": {"a": 2, "b": 1, "list": [2], "new": {"x": 1}}}
    assert list(conflicts(before, mine, patched(before, {"spec": {"a": 2, "b": 3, "new": {"y": 1}}}))) == []
    theirs = patched(before, {"spec": {"a": 3, "list": [1, 3], "gone": {"y": 1}}})
    assert [path[1] for path in conflicts(before, mine, theirs)] == ["a", "list", "gone"]
