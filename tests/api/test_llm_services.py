"""LLMInferenceServices and groups of pods, under Kubernetes's own controllers."""

from tests.builders import running
from tests.harness.waiting import eventually
from tests.llm_builders import llm_config, llm_service, main, refs

CHAT = "llmisvc/chat"
LABEL = "serving.kserve.io/llminferenceservice"
WORKER = "chat-kserve-worker-1"


def test_it_waits_for_its_config_and_answers_on_its_gateway(team, foreign_kinds, operator):
    router = {"route": {}, "gateway": {"refs": refs("edge")}}
    team.apply(llm_service(version="v1alpha1", baseRefs=refs("base"), router=router))
    team.has(CHAT, "PresetsCombined", "False", "ConfigNotFound")
    gateway = {"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "edge"}}
    gateway["spec"] = {"listeners": [{"protocol": "HTTPS", "port": 443, "hostname": "llm.test"}]}
    team.apply(gateway, llm_config("base", version="v1alpha1", template=main(image="from-config:1")))
    (pod,) = team.pods(1).values()
    assert pod["spec"]["containers"][0]["image"] == "from-config:1"
    team.report(running("main"), pod["metadata"]["name"])
    team.has(CHAT, "HTTPRoutesReady", "False", "has not taken up")
    accepted = {"parents": [{"conditions": [{"type": "Accepted", "status": "True"}]}]}
    team.patch("httproute/chat-kserve-route", {"status": accepted})
    assert team.has(CHAT, "Ready", "True")["url"] == f"https://llm.test/{team.namespace}/chat"
    assert team.slipway("list").stdout.split()[-1] == f"https://llm.test/{team.namespace}/chat"

    team.event("LLMInferenceServiceReady")
    with operator.writing_nothing():
        team.kubectl("label", CHAT, "helm.sh/chart=next")

    assert team.slipway("stop", CHAT).returncode == 0
    eventually(lambda: not team.all("deployments,services,httproutes"))
    assert team.slipway("delete", "chat").returncode == 0
    assert not team.all("llmisvc")


def test_a_group_that_loses_a_pod_is_replaced_whole(team, operator):
    team.apply(llm_service(parallelism={"pipeline": 3}, worker={}))
    team.report(running("main"), *team.pods(3))
    team.has(CHAT, "Ready", "True")
    team.gets_back("statefulset/chat-kserve-worker", LABEL)
    team.has(CHAT, "Ready", "True")
    before = team.uids()

    team.kubectl("delete", "pod", WORKER, "--wait=false")

    eventually(lambda: not set(team.uids().values()) & set(before.values()), 60)
    team.says(f"because {WORKER} was deleted", CHAT)
    assert "was deleted" in team.slipway("why", "chat").stdout
    team.report(running("main"), *team.pods(3))
    team.has(CHAT, "Ready", "True")
    assert list(team.all("statefulsets")) == ["chat-kserve-r1-worker"]
