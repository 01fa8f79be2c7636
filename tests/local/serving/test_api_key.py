"""A model that asks for an API key, from its manifest to each of our chats."""

import os

from playwright.sync_api import expect

from tests.builders import model, service
from tests.harness.dashboard import Dashboard, follow, next_page

KEY = "open-sesame"


def test_the_chats_ask_for_the_key_and_then_work(folder, serve, gpt2_folder, page):
    def chat(key):
        flags = ["--temperature=0", "--max-tokens=3"]
        return folder.slipway("chat", "model", "Hi", *flags, env=os.environ | {"SLIPWAY_API_KEY": key})

    locked = model(
        "huggingface",
        runtime="slipway-transformers",
        storageUri="pvc://models",
        env=[{"name": "VLLM_API_KEY", "value": KEY}, {"name": "OMP_NUM_THREADS", "value": "1"}],
    )
    run = serve(service(locked), flags=["--volume", f"models={gpt2_folder}"])
    run.url("model")

    assert "put it in the variable SLIPWAY_API_KEY" in chat("").stderr
    assert "refuses the API key" in chat("wrong").stderr
    assert "cannot carry" in chat("two\nlines").stderr
    answer = chat(KEY).stdout.strip()
    assert answer

    with Dashboard("--local", cwd=folder.path) as dashboard:
        page.goto(dashboard.link)
        follow(page, "Models")
        with next_page(page):
            page.get_by_role("link", name="model", exact=True).click()
        page.get_by_label("Tokens").fill("3")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Message").fill("Hi")
        page.keyboard.press("Enter")
        expect(page.locator(".messages .notice")).to_have_text("The model asks for an API key.")
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".assistant")).to_have_text(answer)
    assert KEY not in run.output
