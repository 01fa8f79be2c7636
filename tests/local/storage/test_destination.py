import shlex
import signal
import sys
import threading

import pytest

from tests.harness.archives import files_in, tar_of, write_files, zip_of
from tests.harness.commands import run
from tests.harness.web_server import CannedReply, HeldReply

NAMESPACE = ("unshare", "--map-root-user", "--mount")


@pytest.fixture
def pod(fetch, tmp_path):
    """Runs the command with a read-only root, a termination log, and a volume of 1 MiB as its folder."""
    if run("sh", "-c", f"{shlex.join(NAMESPACE)} true", check=False).returncode != 0:
        pytest.skip("a small volume needs a mount namespace")
    dest = shlex.quote(str(fetch.dest))
    log = shlex.quote(str(tmp_path / "termination-log"))

    def wrapper(command='"$@"'):
        script = f"""set -e
            : > {log}; mount -t tmpfs -o size=1m volume {dest}
            mount -t tmpfs devices /dev; : > /dev/termination-log; mount --bind {log} /dev/termination-log
            mount -o remount,bind,ro /
            {command}"""
        return (*NAMESPACE, "sh", "-c", script, "sh")

    return wrapper


def test_a_model_too_large_for_the_volume_is_refused_in_the_termination_log(fetch, web, pod, tmp_path):
    last = fetch.fails(web.serve("/model.bin", bytes(2 << 20)), under=pod()).splitlines()[-1]
    assert "it needs 2 MiB and has 1 MiB; free some space" in last
    assert (tmp_path / "termination-log").read_text() == last


def test_a_volume_that_fills_up_is_named(fetch, web, pod):
    url = web.serve("/model.tgz", tar_of({"weights": bytes(2 << 20)}))
    assert "the disk is full; free some space" in fetch.fails(url, under=pod())


def test_a_restart_needs_no_room_for_a_second_copy(fetch, web, pod):
    output = fetch.succeeds(web.serve("/model.bin", bytes(700 << 10)), under=pod('"$@"; "$@"'))
    assert output.count("Fetched 1 file, 700 KiB") == 2


def test_the_old_model_stays_if_the_new_one_cannot_fit(fetch, web, pod, tmp_path):
    old = shlex.quote(str(fetch.dest / "model.bin"))
    under = pod(f'echo old > {old}; "$@" || cat {old}')
    output = fetch.succeeds(web.serve("/model.bin", bytes(2 << 20)), under=under)
    assert "the disk is too full" in output
    assert output.endswith("\nold\n")


def test_the_old_model_outlasts_a_failed_download(fetch, web):
    def only_the_first_byte(request):
        return CannedReply(b"new") if request.headers["Range"] == "bytes=0-0" else CannedReply(status=403)

    write_files(fetch.dest, {"model.bin": b"old"})
    assert "HTTP 403" in fetch.fails(web.serve("/model.bin", only_the_first_byte))
    assert files_in(fetch.dest) == {"model.bin": b"old"}


@pytest.mark.parametrize("name", ["model.zip", "model"])
def test_a_file_named_as_the_archive_is_not_removed_to_make_room(fetch, web, pod, name):
    mine = shlex.quote(str(fetch.dest / name))
    under = pod(f'printf %700000s mine > {mine}; "$@" || tail -c 4 {mine}')
    output = fetch.succeeds(web.serve(f"/{name}", zip_of({"weights": bytes(400_000)})), under=under)
    assert "the disk is too full" in output
    assert output.endswith("\nmine")


def test_fetches_into_one_folder_take_turns(fetch, web):
    held = HeldReply(b"first")
    first = fetch.start(web.serve("/first.bin", held))
    assert held.started.wait(60)
    second = fetch.start(web.serve("/second.bin", b"second"))
    waited = any(line.startswith("Waiting") for line in second.stdout)
    held.released.set()
    for process in (first, second):
        process.communicate()
    assert files_in(fetch.dest) == {"first.bin": b"first", "second.bin": b"second"}
    assert (waited, first.returncode, second.returncode) == (True, 0, 0)


@pytest.mark.parametrize(
    ("how", "left"), [(signal.SIGKILL, [".slipway-partial"]), (signal.SIGTERM, [])], ids=["killed", "stopped"]
)
def test_an_interrupted_fetch_leaves_no_model_and_the_next_completes(fetch, web, how, left):
    stalled = threading.Event()
    released = threading.Event()

    def stall_halfway(request):
        if not request.headers["Range"].startswith("bytes=0-"):
            stalled.set()
            released.wait()
        return CannedReply(bytes(4 << 20), cut_after=2 << 20)

    url = web.serve("/model.bin", stall_halfway)
    process = fetch.start(url)
    assert stalled.wait(60)
    process.send_signal(how)
    output = process.communicate()[0]
    released.set()
    assert [path.name for path in fetch.dest.iterdir()] == left
    assert ("error: stopped before" in output) == (how == signal.SIGTERM)
    fetch.succeeds(url)
    assert files_in(fetch.dest) == {"model.bin": bytes(4 << 20)}


def test_a_model_joins_those_nested_in_its_folder(fetch, tmp_path):
    adapter = write_files(tmp_path / "adapter", {"lora": b"l"})
    base = write_files(tmp_path / "base", {"weights": b"w", "adapters/README": b"r"})
    (base / "weights").chmod(0o600)
    fetch.succeeds(adapter, f"file://{base}", fetch.dest, dest=fetch.dest / "adapters/one")
    assert files_in(fetch.dest) == {"weights": b"w", "adapters/README": b"r", "adapters/one/lora": b"l"}
    assert (fetch.dest / "weights").lstat().st_mode & 0o777 == 0o644


def test_a_link_in_the_folder_is_not_followed(fetch, minio, tmp_path):
    outside = write_files(tmp_path / "outside", {"a": b"mine"})
    (fetch.dest / "sub").symlink_to(outside)
    minio.store().put("linked/sub/a", b"theirs")
    fetch.succeeds("s3://models/linked", env=minio.env)
    assert files_in(outside) == {"a": b"mine"}
    assert files_in(fetch.dest) == {"sub/a": b"theirs"}


def test_arguments_come_in_pairs(fetch):
    assert "expected pairs of arguments" in fetch.fails("model", "another")


def test_help_is_no_error():
    assert run(sys.executable, "-m", "slipway.storage", "--help").stdout.startswith("usage: ")
