import msgspec

from slipway.traffic.endpoints import EndpointSlice, ready_endpoints, starting_endpoints
from slipway.traffic.guard import GuardRules, RelayedProbe, decode_guard_rules, encode_guard_rules
from slipway.traffic.table import AccessRule, Endpoint

HTTP = [{"name": "http", "port": 8080}]


def member(pod, address, **conditions):
    return {"addresses": [address], "conditions": conditions, "targetRef": {"kind": "Pod", "name": pod}}


def endpoint_slice(members, ports=HTTP, family="IPv4"):
    fields = {"metadata": {}, "addressType": family, "endpoints": members, "ports": ports}
    return msgspec.convert(fields, EndpointSlice)


def test_pods_that_have_a_port_and_are_not_ending_are_listed_and_each_once():
    slices = [
        endpoint_slice([member("both", "fd00::1", ready=True)], family="IPv6"),
        endpoint_slice([member("both", "10.0.0.1", ready=True), member("starting", "10.0.0.2", ready=False)]),
        endpoint_slice([member("leaving", "10.0.0.3", ready=True, terminating=True)]),
        endpoint_slice([member("unguarded", "10.0.0.4", ready=True)], ports=None),
        endpoint_slice([member("left", "10.0.0.5", ready=False, terminating=True)]),
        endpoint_slice(None),
    ]
    assert ready_endpoints(slices) == [Endpoint("both", "10.0.0.1", {"http": 8080})]
    assert starting_endpoints(slices) == [Endpoint("starting", "10.0.0.2", {"http": 8080})]


def test_a_guards_rules_hold_nothing_that_the_kubelet_would_expand():
    rules = GuardRules(AccessRule("team", "chat"), 8080, probes=(RelayedProbe(8080, "/$(HOME)/$$"),))
    text = encode_guard_rules(rules)
    assert "$" not in text
    assert decode_guard_rules(text) == rules
