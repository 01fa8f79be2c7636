"""`LocalBackend` as a library: in someone else's event loop, and started from another folder."""

import asyncio
import json
import os
import signal
import sys

import pytest

from slipway.backends.local import LocalBackend
from slipway.backends.names import Name
from slipway.manifests.files import parse_manifests
from slipway.planning.summary import State
from slipway.registry.bundle import gather
from tests.builders import job, role
from tests.harness.commands import run
from tests.harness.waiting import eventually


def signal_handlers():
    return {number: signal.getsignal(number) for number in signal.Signals}


class Listener:
    def __init__(self):
        self.lines = []
        self.handlers_while_running = None
        self.has_a_line = asyncio.Event()

    def line(self, source, text):
        self.lines.append((source, text))
        self.handlers_while_running = signal_handlers()
        self.has_a_line.set()

    def note(self, text):
        pass


def bundle(script):
    return gather(
        *parse_manifests("job.yaml", json.dumps(job(Master=role(policy="Never", script=script))).encode()),
        None,
    )


async def test_a_job_runs_in_the_given_folder_and_no_signal_is_taken_over(folder, tmp_path, monkeypatch):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)
    (folder.path / "data").write_text("hello\n")
    handlers = signal_handlers()
    listener = Listener()
    async with LocalBackend(folder.path) as backend:
        (workload,) = await backend.submit(bundle("cat data"), listener)
        outcome = await backend.follow(workload, listener)
        assert backend.summary(outcome.workload).state is State.SUCCEEDED
    assert listener.lines == [("job-master-0", "hello")]
    assert listener.handlers_while_running == handlers
    assert signal_handlers() == handlers
    assert list(elsewhere.iterdir()) == []
    assert folder.slipway("logs", "--local", "job").stdout == "[job-master-0] hello\n"


async def test_another_backend_follows_a_run_to_its_end(folder):
    first, second = Listener(), Listener()
    async with LocalBackend(folder.path) as running, LocalBackend(folder.path) as reading:
        await running.submit(
            bundle("seq 2500; until [ -e go ]; do sleep 0.05; done; echo bad; exit 3"), first
        )
        following = asyncio.create_task(reading.follow(await reading.find(Name.parse("job")), second))
        await second.has_a_line.wait()
        (folder.path / "go").touch()
        outcome = await following
        assert reading.summary(outcome.workload).state is State.FAILED
    assert outcome.last_lines[-1] == "bad"
    assert second.lines == first.lines


async def test_a_job_outlasts_its_follower_but_not_its_backend(folder):
    listener = Listener()
    async with LocalBackend(folder.path) as backend:
        (workload,) = await backend.submit(bundle("echo $$$$; exec sleep 60"), listener)
        following = asyncio.create_task(backend.follow(workload, listener))
        await listener.has_a_line.wait()
        following.cancel()
        await asyncio.wait([following])
        pid = int(listener.lines[0][1])
        os.kill(pid, 0)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert backend.summary(await backend.find(Name.parse("job"))).state is State.INTERRUPTED


def test_local_commands_import_no_http_client(folder):
    folder.save(job(Master=role(script="true")))
    script = """
import sys
from slipway.cli.main import main
for command in ("run job.yaml", "list --local", "logs --local -f job", "why --local job"):
    assert main(command.split()) == 0
print(*sys.modules)
"""
    loaded = run(sys.executable, "-c", script, cwd=folder.path).stdout.split()
    assert not {"aiohttp", "slipway.client"} & set(loaded)


async def test_a_library_detaches_replaces_stops_resumes_and_deletes(folder):
    listener = Listener()
    async with LocalBackend(folder.path) as backend:
        (first,) = await backend.submit(bundle("exec sleep 60"), listener, detach=True)
    async with LocalBackend(folder.path) as backend:
        script = "until [ -e go ]; do sleep 0.05; done"
        (second,) = await backend.submit(bundle(script), listener, replace=True)
        first = await backend.find(Name.parse(backend.run_id(first)))
        assert (await backend.wait(first)).abandoned == "was stopped"
        await backend.stop(second)
        assert backend.summary(second).message == "was stopped"
        (folder.path / "go").touch()
        outcome = await backend.wait(await backend.resume(second))
        assert backend.summary(outcome.workload).state is State.SUCCEEDED
        await backend.delete(second)
        left = [each.metadata.uid for each in await backend.list_workloads()]
    assert left == [first.metadata.uid, outcome.workload.metadata.uid]


async def test_a_detached_start_that_is_cancelled_leaves_nothing_running(folder, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    listener = Listener()
    async with LocalBackend(folder.path) as backend:
        starting = asyncio.create_task(backend.submit(bundle("exec sleep 60"), listener, detach=True))
        listener.note = lambda text: starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting
    # The process removes its private folder last of all.
    await asyncio.to_thread(eventually, lambda: not os.listdir(scratch))
    assert await backend.list_running() == []
