"""A manifest that was written for vLLM, served by our runtime. The tests share the one server."""

import os
import pty
import socket
import subprocess
from urllib.parse import urlsplit

import openai
import pytest
from playwright.sync_api import expect

from tests.harness.commands import run
from tests.harness.corpus import corpus_file
from tests.harness.dashboard import Dashboard, follow, send_as_curl

NAME = "vllm-gpt2-openai"
QUESTION = "What is a slipway?"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def url(start_run, home, gpt2_folder):
    manifest = corpus_file("inferenceservice/vllm-gpt2-openai.yaml")
    (home / "claim").mkdir()
    (home / "claim/gpt2").symlink_to(gpt2_folder)
    flags = ["--runtime", "slipway-transformers", "--volume", "vlmm-gpt2-claim=claim"]
    return start_run(home, manifest, *flags, env=os.environ | {"OMP_NUM_THREADS": "1"}).url(NAME)


@pytest.fixture(scope="module")
def ask(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)

    def ask(*turns: str, **options):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
        return client.chat.completions.create(
            model=NAME, messages=messages, max_tokens=6, temperature=0, **options
        )

    return ask


@pytest.fixture(scope="module")
def answer(ask) -> str:
    return ask(QUESTION).choices[0].message.content


CHAT = ["slipway", "chat", NAME, "--temperature=0", "--max-tokens=6"]


def test_it_answers_openais_client_plain_and_streamed(ask, answer):
    assert answer.strip()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in ask(QUESTION, stream=True)) == answer


def test_it_listens_on_loopback_only(url):
    address = urlsplit(url)
    assert address.hostname == "127.0.0.1"
    # A server on every interface would answer at this address of ours too.
    with pytest.raises(OSError, match=r"refused|timed out"):
        socket.create_connection(("127.0.0.2", address.port), timeout=2).close()


def test_chat_takes_a_message_as_words_or_on_standard_input(home, answer):
    assert run(*CHAT, *QUESTION.split(), cwd=home).stdout == f"{answer}\n"
    assert run(*CHAT, input=QUESTION, cwd=home).stdout == f"{answer}\n"


def test_the_dashboard_holds_a_conversation_and_offers_a_request_that_works(home, ask, answer, page):
    question = "<b>Why?</b>"
    replies = page.locator(".assistant")
    with Dashboard("--local", cwd=home) as dashboard:
        page.goto(dashboard.link)
        follow(page, "Models")
        follow(page, NAME)
        page.get_by_label("Tokens").fill("6")
        page.get_by_label("Temperature").fill("0")
        for text in (QUESTION, question):
            page.get_by_label("Message").fill(text)
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Send")).to_be_visible()
        second = ask(QUESTION, answer, question).choices[0].message.content
        assert page.locator(".messages p").all_text_contents() == [QUESTION, answer, question, second]

        # More than the model can hold.
        page.get_by_label("Message").fill("word " * 2000)
        page.keyboard.press("Enter")
        expect(page.locator(".messages .notice")).to_contain_text("tokens")
        expect(page.get_by_label("Message")).to_have_value(("word " * 2000).strip())
        assert replies.count() == 2

        assert send_as_curl(page.inner_text("#curl"), max_tokens=1)["choices"]


def test_chat_at_a_terminal_keeps_the_conversation(home, ask, answer):
    second = ask(QUESTION, answer, "Why?").choices[0].message.content
    assert second != ask("Why?").choices[0].message.content

    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(f"{QUESTION}\nWhy?\n\x04".encode())
        result = subprocess.run(CHAT, cwd=home, stdin=stdin, capture_output=True, text=True, timeout=120)

    assert (result.returncode, result.stdout) == (0, f"{answer}\n{second}\n")


@pytest.mark.usefixtures("url")
def test_chat_passes_on_the_servers_refusal(home):
    result = run(*CHAT, "word " * 2000, cwd=home, check=False)

    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "1024" in line
    assert "{" not in line
