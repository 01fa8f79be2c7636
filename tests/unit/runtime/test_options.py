import re

import pytest

from slipway.runtime.options import ModelServerOptions, parse_options
from slipway.runtime.templates import read_template

OURS = ["--model", "/mnt/models", "--name", "tutor"]


@pytest.fixture(autouse=True)
def no_key_in_the_environment(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)


CASES = {
    "vLLM's name": ("--served-model-name=a", "names", ["a"]),
    "vLLM's several names": ("--served-model-name a b", "names", ["a", "b"]),
    "KServe's name": ("--model_name=a", "names", ["a"]),
    "KServe's hub name": ("--model_id=org/model", "model", "org/model"),
    "KServe's folder": ("--model_dir /other", "model", "/other"),
    "KServe's port": ("--http_port=9000", "port", 9000),
    "the last of several spellings": ("--model_name=a --served-model-name=b --name=c", "names", ["c"]),
    "half": ("--dtype=half", "dtype", "float16"),
    "vLLM's runner": ("--runner pooling", "task", "embed"),
    "KServe's task": ("--task=text_embedding", "task", "embed"),
    "vLLM's share of the GPU": ("--gpu-memory-utilization=0.5", "gpu_memory_share", 0.5),
    "a length": ("--max_model_len 512", "max_model_len", 512),
    "a length in thousands": ("--max-model-len 1.5k", "max_model_len", 1500),
    "a length in 1024s": ("--max-model-len 2K", "max_model_len", 2048),
    "a length left to us": ("--max-model-len 9 --max-model-len -1", "max_model_len", None),
    "remote code": ("--trust_remote_code", "trust_remote_code", True),
    "remote code, taken back": ("--trust-remote-code --no-trust-remote-code", "trust_remote_code", False),
    "a pinned model": ("--revision abc", "revision", "abc"),
    "KServe's pinned model": ("--model_revision=abc", "revision", "abc"),
    "pinned code": ("--code-revision=abc", "code_revision", "abc"),
    "a tokenizer": ("--tokenizer /other --tokenizer-mode auto", "tokenizer", "/other"),
    "a key": ("--api_key=a", "api_keys", ("a",)),
    "several keys": ("--api-key a b", "api_keys", ("a", "b")),
    "a key that begins with a dash": ("--api-key=-a", "api_keys", ("-a",)),
    "a key behind two dashes": ("-- --api-key a", "api_keys", ("a",)),
    "flags that only begin like refused ones": ("--config-format=hf --api-server-count=2", "api_keys", ()),
    "a flag that only begins like ours": ("--trust", "trust_remote_code", False),
}


@pytest.mark.parametrize(("added", "field", "expected"), CASES.values(), ids=CASES)
def test_arguments_after_ours_win(added, field, expected):
    assert getattr(parse_options([*OURS, *added.split()]), field) == expected


def test_the_defaults_are_loopback_and_no_remote_code(caplog):
    expected = ModelServerOptions("gpt2", ["gpt2"], host="127.0.0.1", trust_remote_code=False)
    assert parse_options(["--model=gpt2"]) == expected
    assert not caplog.messages


def test_other_arguments_are_named_without_their_values(caplog):
    added = ["--hf-token", "secret", "--enforce-eager", "--seed=secret", "-tp", "2", "--port=9000"]
    assert parse_options([*OURS, *added]).port == 9000
    assert caplog.messages == [
        "ignoring arguments that this server lacks: --hf-token --enforce-eager --seed -tp"
    ]


@pytest.mark.parametrize("word", ['--hf-overrides={"a": 1}', "--hf-overrides secret"])
def test_another_servers_flag_with_a_space_in_it_is_not_a_name(word, caplog):
    options = parse_options([*OURS, word, "--chat-template={{ messages }}"])
    assert (options.names, options.chat_template) == (["tutor"], "{{ messages }}")
    assert caplog.messages == ["ignoring arguments that this server lacks: --hf-overrides"]


@pytest.mark.parametrize(
    "added", ["--dtype half", "--dtype=int4", "--max-model-len=0", "--max-model-len=x", "--port=70000"]
)
def test_a_bad_value_of_a_known_argument_is_a_usage_error(added, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_options([*OURS, added])
    assert re.split("[= ]", added)[0] in capsys.readouterr().err.splitlines()[-1]


def test_the_key_comes_from_the_flag_or_else_the_variable(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "from-a-secret\n")
    assert parse_options(OURS).api_keys == ("from-a-secret",)
    assert parse_options([*OURS, "--api-key=given"]).api_keys == ("given",)


def test_an_empty_variable_is_no_key_as_in_vllm_and_the_log_says_so(monkeypatch, caplog):
    monkeypatch.setenv("VLLM_API_KEY", "")
    assert parse_options(OURS).api_keys == ()
    assert "asks for no key" in caplog.text


@pytest.mark.parametrize("key", ["-hush-hush", "--Hush_hush", "-Xhush=", "hush"])
def test_no_key_is_shown_whatever_it_looks_like(key, caplog, capsys):
    options = parse_options([*OURS, "--api-key", "hush1", key, "--enforce-eager"])
    assert "--enforce-eager" in caplog.text
    assert "ush" not in caplog.text + capsys.readouterr().err + repr(options)


UNSAFE = [
    (["--api-key="], "blank"),
    (["--api-key", " "], "blank"),
    (["--api-key=$(API_KEY)"], "did not replace"),
    (["--api-key hush"], "one argument"),
    (["--api-key", "-hush-hush"], "--api-key"),
    (["--api-keys=hush"], "looks like --api-key"),
    (["--apikey", "hush"], "looks like --api-key"),
    (["--api-key:hush"], "looks like --api-key"),
    (["--enforce-eager --api-key hush"], "looks like --api-key"),
    (["--name=a --api-key=hush"], "looks like --api-key"),
    (["--ssl-certfile=hush", "--ssl-keyfile=hush"], "plain HTTP"),
    (["--ssl_cert_reqs", "2"], "plain HTTP"),
    (["--middleware", "hush.check"], "--middleware"),
    (["--config=hush.yaml"], "--config"),
    (["--uds", "/tmp/hush"], "--uds"),
]


@pytest.mark.parametrize(("added", "says"), UNSAFE, ids=str)
def test_it_does_not_start_less_protected_than_was_asked(added, says, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_options([*OURS, *added])
    said = capsys.readouterr().err
    assert says in said.splitlines()[-1]
    assert "hush" not in said


def test_a_template_is_given_as_text_or_as_a_file(tmp_path, caplog):
    file = tmp_path / "chat.jinja"
    assert read_template(str(file)) is None
    assert str(file) in caplog.text
    file.write_text("{{ messages }}")
    assert read_template(str(file)) == read_template("{{ messages }}") == "{{ messages }}"
