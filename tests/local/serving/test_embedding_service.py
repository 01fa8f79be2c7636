"""An embedding model, from its manifest to the command line and the dashboard."""

import json

import pytest
from playwright.sync_api import expect

from tests.builders import model, service
from tests.harness.dashboard import Dashboard, follow, next_page


@pytest.mark.slow
def test_an_embedding_model_is_served_and_offered_no_chat(folder, serve, minilm_folder, page):
    predictor = model("huggingface", runtime="slipway-transformers", storageUri="pvc://models")
    run = serve(service(predictor), flags=["--volume", f"models={minilm_folder}"])
    reply = json.loads(run.fetch("model", "/v1/embeddings", b'{"input": "Hello"}'))
    assert len(reply["data"][0]["embedding"]) == 384
    assert "is an embedding model" in folder.slipway("chat", "model", "Hi").stderr

    with Dashboard("--local", cwd=folder.path) as dashboard:
        page.goto(dashboard.link)
        follow(page, "Models")
        with next_page(page):
            page.get_by_role("link", name="model", exact=True).click()
        expect(page.get_by_text(f"{run.url('model')}/v1/embeddings")).to_be_visible()
        assert page.get_by_role("button", name="Send").count() == 0
