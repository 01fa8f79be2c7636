"""The gateway and the guard on a real node, called with OpenAI's client and through Traefik."""

import json
import ssl
import time
import urllib.error
import urllib.request
from collections import Counter

import pytest
import trustme

from tests.e2e.traffic.callers import Caller, SteadyLoad
from tests.e2e.traffic.chat_service import AUTH, PATIENCE, SHORT_WINDOW, ChatService, operator_stopped
from tests.harness.installation import NAME, NAMESPACE
from tests.harness.object_stores import accepts_connections
from tests.harness.waiting import eventually
from tests.request_table import check_requests


def strangers_token(chat: ChatService) -> str:
    """Of another namespace's account."""
    return chat.project.cluster.kubectl("create", "token", "default", "-n", "default").stdout.strip()


def test_only_a_token_with_the_right_wakes_a_model_and_the_model_never_sees_it(chat: ChatService):
    chat.apply(annotations=AUTH | SHORT_WINDOW, minReplicas=0, maxReplicas=1)
    token = chat.grant()
    stranger = strangers_token(chat)
    chat.wait_until_ready()
    chat.wait_until_asleep()

    assert [chat.through_service(each).ask().status for each in (None, "junk", stranger)] == [401, 401, 403]
    assert chat.replicas() == 0
    answer = chat.through_service(token).ask(tokens=3)
    assert answer.version == "one", answer

    # The gateway probes a starting pod itself, so the kubelet may not have called it ready yet.
    (pod,) = (each for each in chat.pods() if "deletionTimestamp" not in each["metadata"])
    address = pod["status"]["podIP"]
    assert not accepts_connections(address, 8080)
    assert Caller(f"http://{address}:8443").ask().status == 401
    assert chat.calls_that_arrived() == [answer.call]
    assert token not in chat.journal() + chat.logs()


@pytest.mark.slow
def test_a_canary_a_gateway_roll_and_scaling_fail_no_request(traefik: str, chat: ChatService):
    # One pod for the four steady streams, and two for twelve.
    annotations = SHORT_WINDOW | {"autoscaling.knative.dev/target-utilization-percentage": "100"}
    sizes = {"minReplicas": 1, "maxReplicas": 2, "scaleMetric": "concurrency", "scaleTarget": 8}
    chat.apply("one", annotations, **sizes)
    chat.wait_until_ready()
    outside = chat.through_ingress(traefik)
    inside = chat.through_service()

    def shift(percent: int) -> None:
        chat.apply("two", annotations, canaryTrafficPercent=percent, **sizes)

        def is_in_force() -> bool:
            predictor = chat.project.status("chat")["components"]["predictor"]
            assert predictor.get("latestReadyRevision", "").endswith("00002"), predictor
            shares = {each["revisionName"]: each["percent"] for each in predictor["traffic"]}
            assert shares.get(predictor["latestReadyRevision"], 0) == percent
            versions = Counter(outcome.version for outcome in outside.ask_many(40, at_once=1))
            # The steady streams take some of the turns.
            assert abs(versions["two"] / 40 * 100 - percent) <= (8 if percent % 100 else 0), versions
            return True

        eventually(is_in_force, PATIENCE, interval=0.5)

    with SteadyLoad([outside, outside, inside, inside]) as steady:
        shift(0)
        shift(10)
        thousand = Counter(outcome.version for outcome in outside.ask_many(1000, at_once=2))
        print("Of 1,000 requests at 10%:", thousand)
        assert set(thousand) == {"one", "two"}
        assert 90 <= thousand["two"] <= 110
        shift(50)
        before = {pod["metadata"]["uid"] for pod in chat.ready_pods() if "--version=two" in json.dumps(pod)}
        shift(100)
        chat.wait_for_pods(1)
        assert {pod["metadata"]["uid"] for pod in chat.pods()} <= before, "the promotion reloaded the model"
        shift(0)

        (old_gateway,) = chat.pods("gateway")
        chat.project.kubectl("rollout", "restart", "deployment/chat-gateway")
        eventually(lambda: old_gateway["metadata"]["name"] not in json.dumps(chat.pods("gateway")), PATIENCE)

        def stable_pods() -> list[str]:
            return [pod["metadata"]["name"] for pod in chat.pods() if "--version=one" in json.dumps(pod)]

        arrived_before = len(chat.journal())
        with SteadyLoad([outside] * 8) as crowd:
            eventually(
                lambda: sum(name in chat.journal()[arrived_before:] for name in stable_pods()) == 2, PATIENCE
            )
        eventually(lambda: len(stable_pods()) == 1, PATIENCE)

    print(len(steady.outcomes) + len(crowd.outcomes), "streams")
    assert steady.failures + crowd.failures == []
    assert {outcome.version for outcome in steady.outcomes} == {"one", "two"}


@pytest.mark.slow
def test_a_model_at_zero_answers_a_hundred_requests_with_no_operator(traefik: str, chat: ChatService):
    chat.apply(annotations=SHORT_WINDOW, minReplicas=0, maxReplicas=1)
    chat.wait_until_ready()
    caller = chat.through_ingress(traefik)
    with operator_stopped(chat.project.cluster):
        chat.wait_until_asleep()
        chat.wait_for_pods(0)
        outcomes = caller.ask_many(100, at_once=100)
    assert [outcome.version for outcome in outcomes] == ["one"] * 100, outcomes


@pytest.mark.slow
def test_a_service_that_asks_for_tokens_is_never_open_and_a_revoked_right_ends(
    traefik: str, chat: ChatService
):
    def ways_in(token: str | None) -> list[Caller]:
        addresses = [pod["status"]["podIP"] for pod in chat.pods() if "podIP" in pod["status"]]
        urls = [service_url, *(f"http://{address}:{port}" for address in addresses for port in (8080, 8443))]
        return [Caller(url, token, timeout=3) for url in urls] + [Caller(traefik, token, host, timeout=3)]

    def is_protected_and_ready() -> bool:
        """Fails if the service is Ready, knows that it needs tokens, and answers without one."""
        conditions = {each["type"]: each["status"] for each in chat.project.status("chat")["conditions"]}
        claims_to_be = "AuthEnforced" in conditions and conditions["Ready"] == "True"
        if claims_to_be and (
            answered := [each for way in ways_in(None) if (each := way.ask()).status == 200]
        ):
            pytest.fail(f"answered with no token: {answered}")
        return claims_to_be

    chat.apply("one")
    token = chat.grant()
    revoked = chat.grant("leaver")
    stranger = strangers_token(chat)
    chat.wait_until_ready()
    service_url = chat.project.url("chat-predictor")
    host = f"chat-{chat.project.namespace}.models.test"
    assert chat.through_ingress(traefik).ask().version == "one"

    chat.apply("one", AUTH)
    eventually(is_protected_and_ready, PATIENCE)
    assert chat.condition("AuthEnforced")["reason"] == "Loopback"
    arrived_while_open = len(chat.calls_that_arrived())

    def statuses(token: str | None) -> list[int]:
        """Through the Service, the Ingress and the pod's own address."""
        address = chat.ready_pods()[0]["status"]["podIP"]
        ways = [
            Caller(service_url, token),
            Caller(traefik, token, host),
            Caller(f"http://{address}:8443", token),
        ]
        outcomes = [way.ask() for way in ways]
        allowed.extend(outcome.call for outcome in outcomes if outcome.status == 200)
        return [outcome.status for outcome in outcomes]

    def check_who_gets_in() -> None:
        eventually(lambda: statuses(token) == [200] * 3, 60)
        assert statuses(None) == [401] * 3
        assert statuses(stranger) == [403] * 3

    allowed: list[str] = []
    check_who_gets_in()

    # A gateway comes in front and a canary rolls out, and no way in opens meanwhile.
    chat.apply("two", AUTH, canaryTrafficPercent=50)

    def canary_answers() -> bool:
        is_protected_and_ready()
        assert [way.ask().status for way in ways_in(None)].count(200) == 0
        outcome = Caller(service_url, token).ask()
        allowed.append(outcome.call)
        return outcome.version == "two"

    eventually(canary_answers, PATIENCE)
    check_who_gets_in()

    assert statuses(revoked) == [200] * 3
    chat.project.kubectl("delete", "rolebinding", "leaver")
    revoked_at = time.monotonic()
    eventually(lambda: statuses(revoked) == [403] * 3, 60, interval=1)
    print(f"The revoked right ended after {time.monotonic() - revoked_at:.0f} s")

    assert set(chat.calls_that_arrived()[arrived_while_open:]) <= set(allowed)
    check_requests(service_url, token)
    reply = chat.project.slipway("chat", "chat", "--cluster", "--max-tokens=2", "Hello").stdout
    assert reply.split() in (["one", "one"], ["two", "two"])
    stored = chat.project.kubectl(
        "get", "inferenceservices,deployments,pods,configmaps,events", "-o=json"
    ).stdout
    operator = chat.project.cluster.kubectl("logs", f"deployment/{NAME}", "-n", NAMESPACE).stdout
    seen = chat.journal() + chat.logs() + stored + operator
    assert "slipway-guard" in chat.logs()
    assert [each for each in (token, revoked, stranger) if each.rpartition(".")[2] in seen] == []


@pytest.mark.slow
def test_a_server_that_stays_open_to_others_is_not_ready_and_status_says_why(chat: ChatService):
    chat.apply(annotations=AUTH | {"slipway.dev/listen-on": "--a-flag-that-it-ignores"})

    def says_why() -> bool:
        ready = chat.condition("Ready")
        if ready["status"] == "True" or chat.ready_pods():
            pytest.fail("it was ready")
        return "without a token" in ready.get("message", "")

    eventually(says_why, PATIENCE)


@pytest.mark.slow
def test_tokens_travel_under_tls_through_the_gateway_and_the_guard(chat: ChatService):
    name = f"chat-predictor.{chat.project.namespace}.svc"
    authority = trustme.CA()
    issued = authority.issue_cert(name, f"{name}.cluster.local")
    files = {
        "tls.crt": issued.cert_chain_pems[0].bytes().decode(),
        "tls.key": issued.private_key_pem.bytes().decode(),
    }
    chat.project.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": files}
    )
    chat.apply(annotations=AUTH | {"slipway.dev/tls-secret": "tls"}, containerConcurrency=4)
    token = chat.grant()
    chat.wait_until_ready()
    # The test dials addresses, which the certificate does not name.
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    context.check_hostname = False

    def ask(address: str, headers: dict[str, str]) -> tuple[int, bool]:
        """The status, and whether the answer came through a gateway."""
        body = json.dumps({"model": "chat", "max_tokens": 1}).encode()
        request = urllib.request.Request(f"https://{address}:8443/v1/chat/completions", body, headers)
        try:
            with urllib.request.urlopen(request, context=context, timeout=30) as response:
                return response.status, "X-Slipway-Revision" in response.headers
        except urllib.error.HTTPError as error:
            return error.code, False

    service = chat.get("service/chat-predictor")["spec"]["clusterIP"]
    pod = chat.ready_pods()[0]["status"]["podIP"]
    eventually(lambda: accepts_connections(service, 8443))
    eventually(lambda: ask(service, {"Authorization": f"Bearer {token}"}) == (200, True), 60)
    assert ask(pod, {"X-Slipway-Token": token}) == (200, False)
    assert [ask(address, {})[0] for address in (service, pod)] == [401, 401]
    assert token not in chat.journal()
