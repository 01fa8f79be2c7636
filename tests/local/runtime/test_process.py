"""How the server's process ends."""

import shutil
import socket
import sys
import sysconfig
from pathlib import Path

import slipway
from tests.harness.commands import run
from tests.harness.daemons import free_port


def last_words(*arguments: object, python: object = sys.executable, **options) -> str:
    command = [python, "-m", "slipway.runtime", f"--port={free_port()}", *arguments]
    result = run(*command, check=False, timeout=180, **options)
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


def test_an_empty_folder(tmp_path):
    assert last_words("--model", tmp_path) == f"ERROR: the model folder {tmp_path} is empty"


def test_weights_that_are_cut_short(tmp_path, gpt2_folder):
    shutil.copytree(gpt2_folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    with (gpt2_folder / "model.safetensors").open("rb") as weights:
        (tmp_path / "model.safetensors").write_bytes(weights.read(1 << 20))
    assert last_words("--model", tmp_path).startswith(f"ERROR: cannot load {tmp_path}: SafetensorError")


def test_a_port_that_is_taken(gpt2_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1 port {port}" in last_words("--model", gpt2_folder, "--port", port)


def test_an_install_without_the_extra(tmp_path):
    """The environment has every package of this one but the ML libraries, so none is imported early."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    packages = next(tmp_path.glob("lib/python3*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("slipway", "tokenizers", "torch", "transformers")):
            (packages / entry.name).symlink_to(entry)
    (packages / "slipway").symlink_to(Path(slipway.__file__).parent)
    assert "'.[serve]'" in last_words("--model=gpt2", python=tmp_path / "bin/python")


def test_sigterm_does_not_wait_for_the_model_to_load(start_server, gpt2_folder):
    server = start_server(gpt2_folder, "gpt2")
    server.process.terminate()
    assert server.process.wait(timeout=60) == 0
    assert "serving" not in server.log.read_text()


def test_sigterm_does_not_wait_for_an_endless_answer(start_server, chat_folder):
    server = start_server(chat_folder, "chatty").ready()
    with server.chat("Hi", max_tokens=8000, stream=True, extra_body={"ignore_eos": True}) as chunks:
        next(chunks)
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0
