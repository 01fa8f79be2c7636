import json
import os
import select
import socket
import subprocess
import sys

import pytest

from tests.builders import job, role
from tests.harness.commands import run
from tests.harness.completion import completions
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """A folder in which the job `training` has run."""
    folder = tmp_path_factory.mktemp("completion")
    (folder / "job.yaml").write_text(json.dumps(job(name="training", Master=role(script="true"))))
    run("slipway", "run", "job.yaml", cwd=folder)
    return folder


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("slipway uni", ["uninstall"]),
        ("slipway check jo", ["job.yaml"]),
        ("slipway why --local ", ["training"]),
        ("slipway logs --local pytorchjob/t", ["training"]),
        ("slipway delete --local training ", ["training"]),
        ("slipway cp --local t", ["training:"]),
        ("slipway -n other why --local ", []),
        ("slipway chat --local ", []),
    ],
)
def test_tab_offers(finished_run, line, offered):
    assert [word.rpartition("/")[2] for word in completions(line, cwd=finished_run)] == offered


def test_a_cluster_that_never_answers_is_given_up_in_silence(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        cluster = {"server": f"http://127.0.0.1:{server.getsockname()[1]}"}
        kubeconfig = {
            "clusters": [{"name": "mute", "cluster": cluster}],
            "users": [{"name": "me", "user": {"token": "none"}}],
            "contexts": [{"name": "mute", "context": {"cluster": "mute", "user": "me"}}],
            "current-context": "mute",
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        assert completions("slipway why --kubeconfig config ", cwd=tmp_path) == []
        was_asked, _, _ = select.select([server], [], [], 0)
        assert was_asked


def test_help_does_not_import_the_completion_library():
    imports = run(sys.executable, "-X", "importtime", "-m", "slipway", "--help").stderr
    assert "argparse" in imports
    assert "argcomplete" not in imports


def shows_after_tab(shell, set_up, folder):
    """Types into an interactive shell, and waits until the terminal shows the job's whole name."""
    keyboard, terminal = os.openpty()
    environment = os.environ | {"HOME": str(folder), "TERM": "dumb"}
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen(shell, cwd=folder, env=environment, start_new_session=True, **streams)
    screen = bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 4096))
        assert text in screen, screen.decode()
        return True

    try:
        os.write(keyboard, f"{set_up}; echo $((40 + 2))nd\n".encode())
        eventually(lambda: shows(b"42nd"), 60)
        os.write(keyboard, b"slipway why --local tr\t")
        return eventually(lambda: shows(b"training"), 60)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)


def test_bash_completes_a_name(finished_run):
    assert shows_after_tab(["bash", "--norc", "-i"], 'eval "$(slipway completion bash)"', finished_run)


@pytest.mark.slow
def test_zsh_completes_a_name(finished_run, shells):
    set_up = 'autoload compinit; compinit -u; eval "$(slipway completion zsh)"'
    assert shows_after_tab([shells / "zsh", "-f", "-i"], set_up, finished_run)


@pytest.mark.slow
def test_fish_completes_a_name(finished_run, shells):
    script = "slipway completion fish | source; complete --do-complete 'slipway why --local tr'"
    environment = os.environ | {"HOME": str(finished_run)}
    offered = run(shells / "fish", "--no-config", "-c", script, cwd=finished_run, env=environment).stdout
    assert offered == "training\tPyTorchJob, Succeeded\n"
