"""The choices of a revision, of a pod and of a route, and the count of load."""

import json
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.traffic.balancing import (
    LOAD_BOUND,
    NEVER_OVERLOADED,
    fewest_in_flight,
    longest_prefix,
    own_slots,
)
from slipway.traffic.load import LoadCounter
from slipway.traffic.prefixes import MAX_BLOCKS, REMEMBERED_BLOCKS, PrefixMemory, prompt_blocks
from slipway.traffic.routes import is_health_path, route
from slipway.traffic.splitting import WeightedRotation
from slipway.traffic.table import (
    TABLE_VERSION,
    GatewayTable,
    Listener,
    PathRoute,
    TableError,
    Target,
    Upstream,
    decode_table,
    encode_table,
)

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
loads = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 20), min_size=1)


def chat(*contents, model="m", **options):
    messages = [{"role": "user", "content": content} for content in contents]
    return json.dumps({"messages": messages, "model": model}, **options).encode()


def numbered_blocks(count, first=0):
    return [number.to_bytes(8) for number in range(first, first + count)]


@seeded
@given(st.lists(st.integers(0, 100), min_size=1, max_size=4).filter(any), st.integers(0, 400))
def test_every_run_of_a_rounds_length_has_exactly_the_weights(weights, skipped):
    rotation = WeightedRotation([Target(str(n), "", "", weight) for n, weight in enumerate(weights)])
    turns = [int(rotation.next().revision) for _ in range(skipped + sum(weights))]
    counts = Counter(turns[skipped:])
    assert [counts[number] for number in range(len(weights))] == weights


@pytest.mark.parametrize("percent", [1, 10, 33, 50, 99])
def test_a_canary_is_never_a_whole_request_from_its_share(percent):
    rotation = WeightedRotation([Target("old", "", "", 100 - percent), Target("new", "", "", percent)])
    count = 0
    for sent in range(1, 301):
        count += rotation.next().revision == "new"
        assert abs(count - sent * percent / 100) < 1


def test_without_any_weight_the_stable_target_answers():
    rotation = WeightedRotation([Target("new", "", "", 0, stable=False), Target("old", "", "", 0)])
    assert rotation.next().revision == "old"


@seeded
@given(loads)
def test_every_pod_with_the_fewest_requests_has_the_same_chance_and_no_other_has_any(in_flight):
    chosen = Counter(fewest_in_flight(in_flight, (step + 0.5) / 60) for step in range(60))
    fewest = [pod for pod, count in in_flight.items() if count == min(in_flight.values())]
    assert chosen == dict.fromkeys(fewest, 60 // len(fewest))


@seeded
@given(loads, st.lists(st.integers(0, 8), min_size=6, max_size=6), st.booleans())
def test_the_longest_match_wins_among_the_pods_within_the_bound(in_flight, lengths, has_peers):
    blocks = numbered_blocks(8)
    seen = dict(zip(in_flight, lengths, strict=False))
    memories = {pod: PrefixMemory() for pod in in_flight}
    for pod, length in seen.items():
        memories[pod].remember(blocks[:length])
    chosen = longest_prefix(in_flight, memories, blocks, has_peers)
    bound = max(LOAD_BOUND * (sum(in_flight.values()) + 1) / len(in_flight), NEVER_OVERLOADED)
    assert in_flight[chosen] <= bound
    assert all(in_flight[pod] > bound for pod in in_flight if seen[pod] > seen[chosen])


@pytest.mark.parametrize(("count", "chosen"), [(2, "a"), (3, "b")])
def test_under_a_light_load_a_prompt_stays_with_its_pod_until_that_has_three_requests(count, chosen):
    memories = {"a": PrefixMemory(), "b": PrefixMemory()}
    memories["a"].remember(numbered_blocks(4))
    assert longest_prefix({"a": count, "b": 0}, memories, numbered_blocks(4), has_peers=False) == chosen


def test_one_popular_prompt_spreads_over_every_pod():
    in_flight = dict.fromkeys("abcd", 0)
    memories = {pod: PrefixMemory() for pod in in_flight}
    for _ in range(100):
        pod = longest_prefix(in_flight, memories, numbered_blocks(4), has_peers=False)
        memories[pod].remember(numbered_blocks(4))
        in_flight[pod] += 1
    assert max(in_flight.values()) <= 32
    assert min(in_flight.values()) > 0


def test_replicas_place_a_new_prompt_alike_and_a_new_pod_takes_prompts_only_for_itself():
    def place(in_flight):
        memories = {pod: PrefixMemory() for pod in in_flight}
        return [longest_prefix(in_flight, memories, [block], True) for block in numbered_blocks(300)]

    three = place({"a": 10, "b": 11, "c": 12})
    assert place({"c": 10, "b": 10, "a": 11}) == three
    assert min(Counter(three).values()) > 70
    four = place(dict.fromkeys("abcd", 0))
    assert {after for before, after in zip(three, four, strict=True) if before != after} == {"d"}


@seeded
@given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 4))
def test_replicas_share_out_every_slot_evenly_and_none_is_left_without(limit, pod_count, replica_count):
    pods = [f"pod-{number}" for number in range(pod_count)]
    replicas = [f"gateway-{number}" for number in range(replica_count)]
    shares = [own_slots(limit, pods, replica, replicas) for replica in replicas]
    totals = [sum(share.values()) for share in shares]
    assert min(totals) >= max(1, max(totals) - 1)
    if limit * pod_count >= replica_count:
        assert all(sum(share[pod] for share in shares) == limit for pod in pods)


@seeded
@given(st.lists(st.text(max_size=9).map(lambda text: text * 70), min_size=1, max_size=5), st.text(max_size=9))
def test_a_conversation_keeps_its_blocks_as_it_grows_however_its_json_is_written(contents, more):
    blocks = prompt_blocks(chat(*contents))
    assert len(blocks) >= sum(map(len, contents)) // 256
    longer = chat(*contents, more * 70, indent=2, sort_keys=True, ensure_ascii=False)
    assert prompt_blocks(longer)[: len(blocks)] == blocks
    assert not set(prompt_blocks(chat(*contents, model="other"))) & set(blocks)


def test_blocks_differ_from_the_first_difference_onward():
    one = prompt_blocks(chat("s" * 600, "a" + "x" * 600))
    other = prompt_blocks(chat("s" * 600, "b" + "x" * 600))
    assert [a == b for a, b in zip(one, other, strict=True)] == [True, True, False, False]


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "p" * 600},
        {"prompt": list(range(1000, 1100))},
        {"input": "question", "instructions": "p" * 600},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "p" * 500}]}]},
        {"tools": [{"messages": {"type": "string"}}], "messages": [{"role": "user", "content": "p" * 600}]},
    ],
)
def test_each_form_of_prompt_is_read(body):
    assert len(prompt_blocks(json.dumps(body).encode())) in (1, 2)


@seeded
@given(st.lists(st.sampled_from([b'"messages":', b"[", b"]", b"{", b'"', b"\\ud800", b"\xff", b"9" * 5000])))
def test_any_bytes_can_be_hashed(parts):
    assert len(prompt_blocks(b"".join(parts))) <= MAX_BLOCKS


@pytest.mark.parametrize("filler", [b"[", b"0,", b"{},", b'"' + b"a" * 999])
def test_a_huge_body_is_read_only_in_part(filler):
    body = b'{"messages": [' + filler * (16 * 2**20 // len(filler))
    began = time.thread_time()
    assert prompt_blocks(body) == prompt_blocks(body[: 2**20])
    assert time.thread_time() - began < 0.5


def test_a_conversation_keeps_its_blocks_when_it_outgrows_what_is_parsed():
    turns = [f"{number} " * 2000 for number in range(100)]
    assert prompt_blocks(chat(*turns)) == prompt_blocks(chat(*turns[:20]))


def test_a_pod_forgets_the_end_of_its_least_recent_prompt_first():
    memory = PrefixMemory()
    old, used_again = numbered_blocks(100), numbered_blocks(100, first=100)
    for blocks in (used_again, old, used_again, numbered_blocks(REMEMBERED_BLOCKS - 170, first=200)):
        memory.remember(blocks)
    assert (len(memory), memory.match(old), memory.match(used_again)) == (REMEMBERED_BLOCKS, 70, 100)


@seeded
@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(1, 1000)), max_size=10))
def test_load_adds_up_to_the_time_that_requests_took(requests):
    events = [(start, "begin") for start, _ in requests] + [(start + took, "end") for start, took in requests]
    counter = LoadCounter()
    for now, event in sorted(events):
        getattr(counter, event)(now)
    totals = counter.totals(5000)
    assert (totals.requests, totals.active) == (len(requests), 0)
    assert totals.request_seconds == sum(took for _, took in requests)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/team/m", ("predictor", "http", "/")),
        ("/team/m?a=/b", ("predictor", "http", "/?a=/b")),
        ("/team/m/team/m", ("predictor", "http", "/team/m")),
        ("/team/mm/v1", ("predictor", "http", "/team/mm/v1")),
        ("/v1/models/m:explain?a", ("explainer", "other", "/v1/models/m:explain?a")),
        ("/v1/models/m%3Aexplain", ("explainer", "other", "/v1/models/m%3Aexplain")),
        ("/v1/models/m:predict?a=:explain", ("predictor", "http", "/v1/models/m:predict?a=:explain")),
    ],
)
def test_routes_match_whole_segments_of_the_path_and_never_the_query(path, expected):
    explain = PathRoute(suffix=":explain", upstream="explainer", port_name="other")
    listener = Listener(8080, "predictor", routes=(explain, PathRoute("/team/m/", remove_prefix=True)))
    assert route(listener, path) == expected


def test_only_a_question_that_the_gateway_can_answer_truly_is_a_health_check():
    paths = [
        "/v2/models/m/ready",
        "/v2/models/other/ready",
        "/v1/models/m",
        "/v1/models",
        "/v2/models/m",
        "/",
    ]
    found = [path for path in paths if is_health_path(Upstream("predictor"), "m", path)]
    assert found == ["/v2/models/m/ready", "/v1/models/m"]


def test_a_table_of_another_version_is_refused_but_an_unknown_field_is_not():
    table = GatewayTable(version=TABLE_VERSION, namespace="team", name="m", listeners=(Listener(8080, "a"),))
    written = json.loads(encode_table(table))
    assert decode_table(json.dumps(written | {"newer": 1})) == table
    with pytest.raises(TableError, match="has version 2"):
        decode_table(json.dumps(written | {"version": 2, "listeners": "of another shape"}))
    with pytest.raises(TableError, match="cannot be read"):
        decode_table("{")
