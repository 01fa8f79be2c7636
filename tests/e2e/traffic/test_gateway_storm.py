"""Gateways, model pods, the operator and the API server are killed under load. `SEED` picks the order."""

import os
import random
import time
from collections import Counter

import pytest

from tests.e2e.traffic.callers import SteadyLoad
from tests.e2e.traffic.chat_service import AUTH, PATIENCE, SHORT_WINDOW, ChatService, kill_container
from tests.harness.installation import operator_pods, wait_for_operator
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

HOLD_SECONDS = 30
TIMEOUT_SECONDS = 10
# A request that took longer than the gateway's own limits allow has hung.
LONGEST_SECONDS = HOLD_SECONDS + TIMEOUT_SECONDS + 20


@pytest.mark.slow
def test_no_request_is_sent_twice_none_hangs_and_no_refused_one_gets_through(
    traefik: str, chat: ChatService, node: NodeCluster
):
    seed = int(os.environ.get("SEED", "1"))
    chance = random.Random(seed)
    annotations = {"slipway.dev/hold-timeout": f"{HOLD_SECONDS}s", "slipway.dev/gateway-replicas": "2"}
    sizes = {"minReplicas": 0, "maxReplicas": 2, "scaleMetric": "concurrency", "scaleTarget": 4}
    chat.apply(annotations=AUTH | SHORT_WINDOW | annotations, timeout=TIMEOUT_SECONDS, **sizes)
    token = chat.grant()
    stranger = node.kubectl("create", "token", "default", "-n", "default").stdout.strip()
    chat.wait_until_ready()
    chat.wait_for_pods(2, "gateway")

    def both_ways(token: str | None) -> list:
        limit = {"timeout": LONGEST_SECONDS + 5}
        return [chat.through_service(token, **limit), chat.through_ingress(traefik, token, **limit)]

    def any_ready(component: str) -> dict:
        return chance.choice(eventually(lambda: chat.ready_pods(component), PATIENCE))

    def kill_a_gateway() -> None:
        chat.kill(any_ready("gateway"))

    def kill_a_server() -> None:
        chat.kill(any_ready("predictor"))

    def kill_a_guard() -> None:
        kill_container(node, any_ready("predictor")["status"]["initContainerStatuses"][-1])

    def delete_a_gateway() -> None:
        chat.project.kubectl(
            "delete", "pod", any_ready("gateway")["metadata"]["name"], "--now", "--wait=false"
        )

    def delete_the_models_pods() -> None:
        names = [pod["metadata"]["name"] for pod in chat.pods()]
        chat.project.kubectl("delete", "pod", *names, "--now", "--wait=false", "--ignore-not-found")

    def kill_the_operator() -> None:
        chat.kill(operator_pods(node)[0])

    def kill_the_api_server() -> None:
        node.stop_apiserver()
        try:
            let_requests_pass()
        finally:
            node.start_apiserver()

    def let_requests_pass() -> None:
        time.sleep(chance.uniform(1, 4))

    faults = [
        kill_a_gateway,
        kill_a_server,
        kill_a_guard,
        delete_a_gateway,
        delete_the_models_pods,
        kill_the_operator,
        kill_the_api_server,
    ]
    chance.shuffle(faults)
    callers = both_ways(token)
    refused_callers = both_ways(None) + both_ways("junk") + both_ways(stranger)
    with (
        SteadyLoad(callers * 2) as streams,
        SteadyLoad(callers, tokens=1, pause=0.1) as short,
        SteadyLoad(refused_callers, tokens=1, pause=0.2) as refused,
    ):
        for fault in faults:
            let_requests_pass()
            print(f"{time.monotonic():.1f}", fault.__name__)
            fault()
        chat.wait_for_pods(2, "gateway")
        eventually(lambda: all(caller.ask().version for caller in callers * 5), PATIENCE)
    wait_for_operator(node)

    everything = streams.outcomes + short.outcomes + refused.outcomes
    print(f"seed {seed}:", Counter((outcome.status, outcome.error[:130]) for outcome in everything))
    arrivals = Counter(chat.calls_that_arrived())
    assert [call for call, count in arrivals.items() if count > 1] == []
    assert [outcome for outcome in everything if outcome.seconds > LONGEST_SECONDS] == []
    assert [
        outcome for outcome in refused.outcomes if outcome.status == 200 or outcome.call in arrivals
    ] == []
    # A stream that broke must not look complete, and a caller with the right must never be told otherwise.
    assert [
        outcome for outcome in streams.failures + short.failures if outcome.status in (200, 401, 403)
    ] == []
    assert streams.failures, "no fault cut a stream"
    assert {401, 403} <= {outcome.status for outcome in refused.outcomes}
    assert token not in chat.journal() + chat.logs()

    chat.wait_until_asleep()
    node.stop_apiserver()
    try:
        unwoken = callers[0].ask()
    finally:
        node.start_apiserver()
    assert (unwoken.status, "cannot be woken" in unwoken.error) == (503, True), unwoken
    eventually(lambda: callers[0].ask().version, PATIENCE, interval=1)
