"""An LLMInferenceService in the dashboard, for a user who has only Kubernetes's `edit` role."""

from tests.builders import running
from tests.harness.waiting import eventually
from tests.llm_builders import llm_service


def test_it_is_listed_with_its_pods_and_a_request_to_copy_and_can_be_deleted(team, operator, editor):
    team.apply(llm_service(parallelism={"pipeline": 2}, worker={}))
    team.report(running("main"), *team.pods(2))
    team.has("llmisvc/chat", "Ready", "True")
    path = f"/models/{team.namespace}/LLMInferenceService/chat"
    eventually(lambda: path in editor.get("/models").body)

    page = eventually(lambda: "/v1/chat/completions" in (shown := editor.get(path)).text and shown, 60)
    assert f"chat-kserve-workload-svc.{team.namespace}.svc.cluster.local:8000" in page.text
    assert "owner/model" in page.text
    assert "kserve-worker-1" in page.text

    editor.post(f"{path}/delete", uid=page.value("uid"))
    eventually(lambda: not team.all("llmisvc"))
