"""LLMInferenceServices and groups of pods, as processes."""

import os
import re
import signal

import pytest

from tests.harness.waiting import eventually
from tests.llm_builders import llm_config, llm_service, main, refs, two_stages


def test_a_group_needs_both_processes_and_both_are_replaced_when_one_is_killed(serve, folder):
    service, program = two_stages()
    program["data"]["stage.py"] = "import os; print('process', os.getpid())\n" + program["data"]["stage.py"]
    service["spec"]["replicas"] = 2
    serving = serve(service, program)
    serving.wait_for("one machine runs one group, and not 2")
    assert serving.fetch("two-stages", "/20") == "41\n"
    worker = int(serving.wait_for(r"worker-1\] process (\d+)")[1])

    os.kill(worker, signal.SIGKILL)

    serving.wait_for("are being replaced, because two-stages-kserve-worker-1 failed with exit code 137")
    eventually(lambda: serving.output.count("Ready: two-stages") == 2, 120)
    assert serving.fetch("two-stages", "/5") == "11\n"
    why = folder.slipway("why", "--local", "two-stages").stdout
    assert "Group 0 was last replaced because two-stages-kserve-worker-1 failed" in why
    assert len(set(re.findall(r"\[two-stages-kserve\] process (\d+)", serving.output))) == 2
    assert "has joined" in folder.slipway("logs", "--local", "two-stages", "-r", "r1-worker-1").stdout


@pytest.mark.slow
def test_without_vllm_another_server_answers_a_chat_through_the_gateway(serve, folder, chat_folder):
    config = llm_config("short", template=main(args=["--max-model-len 64"]))
    model = {"uri": f"file://{chat_folder}", "name": "owner/tiny"}
    serving = serve(config, llm_service(model=model, baseRefs=refs("short"), router={"scheduler": {}}))

    assert '"owner/tiny"' in serving.fetch("chat", "/default/chat/v1/models")
    assert "chat gets the runtime slipway-transformers" in serving.output
    assert folder.slipway("chat", "llmisvc/chat", "Hello", "--max-tokens=4").stdout.strip()
