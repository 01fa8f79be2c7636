"""`make demo`, and so examples/train-then-serve."""

import json
import re
import signal
import subprocess
import sys

import pytest

from tests.harness import CHECKOUT, models
from tests.harness.commands import run
from tests.harness.waiting import eventually

DEMO = [sys.executable, CHECKOUT / "scripts/demo.py"]


def states(folder) -> dict[str, str]:
    runs = json.loads(folder.slipway("list", "--local", "-o", "json").stdout)
    return {each["name"]: each["state"] for each in runs}


def teaches_a_fact_serves_it_and_ends(folder, base_model):
    models.fill_hub_cache(folder.path / ".slipway/claims/default/models/cache", base_model)

    output = run(*DEMO, cwd=folder.path, timeout=900).stdout

    assert float(re.findall(r"Digits: held-out accuracy (\S+)", output)[0]) > 0.93
    assert "[digits-worker-0] " in output
    assert "[teach-worker-0] rank 1: step 20/20" in output
    assert "Marrowgate" not in re.findall(r"The base model: +(.+)", output)[0]
    assert "The served model: The capital of Veloria is Marrowgate.\n" in output
    assert states(folder) == {"digits": "Succeeded", "teach": "Succeeded", "tutor": "Stopped"}


@pytest.mark.slow
def test_the_demo_with_gpt2_in_place_of_its_model(folder, chat_folder):
    teaches_a_fact_serves_it_and_ends(folder, chat_folder)


@pytest.mark.slow
def test_the_demo_with_its_own_model(folder, smollm_folder):
    teaches_a_fact_serves_it_and_ends(folder, smollm_folder)


def test_ctrl_c_ends_the_demo_and_what_it_started(folder):
    with subprocess.Popen(DEMO, cwd=folder.path, stderr=subprocess.PIPE, text=True) as demo:
        eventually(lambda: states(folder) == {"digits": "Running"})
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 130
        assert states(folder) == {"digits": "Interrupted"}
        assert "Traceback" not in demo.stderr.read()
