"""The Python API on this machine. The tests are coroutines, so it is called inside a running event loop."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

import slipway
from tests import small_project
from tests.harness import CHECKOUT
from tests.harness.commands import run
from tests.harness.waiting import eventually

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD)


@pytest.fixture(autouse=True)
def in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    yield
    os.chdir(folder.path)
    for each in slipway.list(local=True):
        each.stop()


@contextmanager
def ctrl_c_soon(handler):
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


async def test_the_manuals_sweep_runs_and_list_shows_what_differed(folder, capsys):
    (folder.path / "train.py").write_text("import sys; print('rate', sys.argv[-1])")
    sweep = re.search(r"## A sweep\n\n```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.S)[
        1
    ]
    handlers = list(map(signal.getsignal, SIGNALS))

    exec(sweep, {})

    assert len([line for line in sweep.splitlines() if line]) <= 5
    assert list(map(signal.getsignal, SIGNALS)) == handlers
    rates = ["0.01", "0.003", "0.001"]
    assert re.findall(r"\] rate (\S+)", capsys.readouterr().out) == rates
    assert [each.differences for each in slipway.list(local=True)] == [[f"--lr={rate}"] for rate in rates]
    assert re.findall(r"Succeeded .* --lr=(\S+)", folder.slipway("list", "--local").stdout) == rates


async def test_a_job_is_interrupted_stopped_resumed_explained_and_deleted(folder, tmp_path, capsys):
    script = '[ -e again ] || { touch again; echo "began $N"; exec sleep 600; }; echo "bad shape"; exit 3'
    job = slipway.run(["sh", "-c", script], name="job", env={"N": 7})
    # The object keeps to the folder that it was started in.
    os.chdir(tmp_path)
    eventually(lambda: job.logs() == "[job-node-0-0] began 7")

    with pytest.raises(TimeoutError, match="TrainJob job goes on"):
        job.wait(0.1)
    # As in a notebook, and then as under `asyncio.run`.
    with pytest.raises(KeyboardInterrupt), ctrl_c_soon(signal.default_int_handler):
        job.wait(60, logs=True)
    task = asyncio.current_task()
    with pytest.raises(asyncio.CancelledError), ctrl_c_soon(lambda *_: task.cancel()):
        job.wait(60)
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(0)
    task.uncancel()
    assert job.state == "Running"
    assert "Its last line" in job.why()

    job.stop()
    with pytest.raises(slipway.WorkloadFailedError, match="was stopped"):
        job.wait()
    capsys.readouterr()
    with pytest.raises(slipway.WorkloadFailedError, match=r"(?s)exit code 3.*\n  bad shape"):
        job.resume().wait(logs=True)
    assert capsys.readouterr().out == "[job-node-0-0] bad shape\n"
    assert job.wait(check=False).why() + "\n" == folder.slipway("why", "job", "--local").stdout
    assert job.cp("again", "copies") == tmp_path / "copies/again"

    job.delete()
    with pytest.raises(slipway.SlipwayError, match="has been deleted"):
        job.logs()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: slipway.run("missing.yaml"), "missing.yaml: error: cannot be read"),
        (lambda: slipway.run("echo 'a"), "no closing quotation"),
        (lambda: slipway.run("true", env={"A": None}), "the variable A is None"),
        (lambda: slipway.run("true", mount="results"), "'results': write it as CLAIM:PATH"),
        (lambda: slipway.run("true", context="prod"), "add cluster=True"),
        (lambda: slipway.serve("./out"), "there is no file or folder"),
        (lambda: slipway.get("nothing", local=True), "there is no workload named 'nothing'"),
    ],
)
def test_a_mistake_raises_one_kind_of_error(mistake, said):
    with pytest.raises(slipway.SlipwayError, match=said):
        mistake()


def test_importing_the_package_imports_nothing_else_of_it():
    program = "import slipway, sys; print([name for name in sys.modules if name.startswith('slipway.')])"
    assert run(sys.executable, "-c", program).stdout == "[]\n"


@pytest.mark.slow
def test_a_type_checker_sees_the_api(tmp_path):
    program = "import slipway\nslipway.list()[0].wait().cp('out').name.upper()\nslipway.run('a', nodes='2')"
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"<string>:(\d+): error: Argument \"nodes\"|error:", result.stdout) == ["3"], (
        result.stdout
    )


@pytest.mark.slow
async def test_two_nodes_train_and_their_checkpoint_is_copied_and_served(folder):
    as_submitted = small_project.write(folder.path)

    job = slipway.run("torchrun train.py", nodes=2).wait(300)
    assert job.logs().count(as_submitted) == 2

    with slipway.serve(job.cp("out/model", "copies")) as service:
        assert service.wait(300).url.startswith("http://127.0.0.1:")
        assert small_project.ask_what_grass_is(service) == "green"
        with pytest.raises(slipway.SlipwayError, match="not a plain path"):
            service.request("/v1/../../secrets")
    assert service.state == "Stopped"
