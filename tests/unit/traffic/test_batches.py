import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.traffic.batches import (
    Batch,
    BatchFormatError,
    BatchRule,
    PredictRequest,
    is_batched,
    joined_body,
    joined_headers,
    split_answer,
)


def request(*instances, **options):
    return PredictRequest.read(json.dumps({"instances": instances, **options}).encode())


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers() | st.text() | st.lists(st.none()), min_size=1), min_size=1))
def test_each_member_gets_the_predictions_of_its_own_instances(callers):
    members = [request(*instances) for instances in callers]
    echoed = {"predictions": json.loads(joined_body(members))["instances"], "of_everyone": 1}

    answers = split_answer(json.dumps(echoed).encode(), members, "id")

    expected = [{"message": "", "batchId": "id", "predictions": instances} for instances in callers]
    assert list(map(json.loads, answers)) == expected


def test_numbers_and_other_keys_reach_the_model_as_they_were_written():
    member = PredictRequest.read(b'{"parameters": {"k": 1}, "instances": [1.0, 12345678901234567890123]}')
    assert joined_body([member]) == b'{"instances":[1.0, 12345678901234567890123],"parameters":{"k": 1}}'


def test_only_a_single_request_makes_a_batch_overshoot():
    batch = Batch(BatchRule(max_instances=3))
    assert batch.has_room_for(request(1, 2, 3, 4))
    batch.add(request(1, 2))
    assert not batch.is_full
    assert batch.has_room_for(request(3))
    assert not batch.has_room_for(request(3, 4))


@pytest.mark.parametrize(
    "body", [b"", b"[1]", b"{}", b'{"instances": []}', b'{"instances": 3}', b'{"\xff": 1}']
)
def test_a_body_without_instances_is_refused(body):
    with pytest.raises(BatchFormatError, match="`instances`"):
        PredictRequest.read(body)


def test_a_batch_has_one_token_and_only_the_headers_that_its_members_agree_on():
    first = [("Authorization", "a"), ("X-Tenant", "a"), ("X-Mode", "fast"), ("Accept-Encoding", "gzip")]
    second = [("Authorization", "b"), ("X-Tenant", "b"), ("x-mode", "fast"), ("Accept-Encoding", "gzip")]
    expected = {"Authorization": "a", "X-Mode": "fast", "Content-Type": "application/json"}
    assert dict(joined_headers([first, second])) == expected


def test_predict_is_batched_however_its_colon_is_written():
    paths = ["/m:predict", "/m%3Apredict", "/m%3apredict", "/m%253Apredict", "/m:explain"]
    assert [path for path in paths if is_batched("POST", path)] == paths[:3]
