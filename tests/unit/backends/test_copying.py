"""What `cp` leaves on this machine, from real senders and from archives that are cut short or unsafe."""

import asyncio
import io
import os
import shutil
import sys
import tarfile
import tracemalloc
from functools import partial

import pytest

from slipway.backends.copying import sender
from slipway.backends.copying.local import run_here
from slipway.backends.copying.programs import Ended
from slipway.backends.copying.staging import staged_copy
from slipway.backends.copying.transfer import NoSenderError, transfer
from slipway.backends.orders import CopyOrder
from slipway.errors import UserError
from slipway.local.process import Launch

IMAGES = {"python": ["python3"], "tar": ["sh", "tar"], "only a shell": ["sh", "cat", "readlink"]}


def image_with(programs, tmp_path):
    """Runs commands with nothing on PATH but these programs."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in programs:
        (folder / name).symlink_to(sys.executable if name == "python3" else shutil.which(name))
    env = shutil.which("env")
    return partial(run_here, lambda command: Launch([env, *command], {"PATH": str(folder)}, str(tmp_path)))


def tree(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_text()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.parametrize("programs", IMAGES.values(), ids=IMAGES)
async def test_every_image_sends_the_same_copy(programs, tmp_path):
    source = tmp_path / "-out"
    (source / "step 9/empty").mkdir(parents=True)
    files = {"step 9/poids é.pt": "weights", ".hidden": "", "run $(x)\n.sh": "true", "long" * 40: "name"}
    for name, text in files.items():
        (source / name).write_text(text)
    (source / "run $(x)\n.sh").chmod(0o4755)
    (source / "latest").symlink_to(source / "step 9")
    (source / "outside").symlink_to("../bin")
    run = image_with(programs, tmp_path)
    home = tmp_path / "home"
    notes = []

    copied = await transfer(run, str(source), CopyOrder("/-out", home, note=notes.append))

    assert (copied.path, copied.files, os.listdir(home)) == (home / "-out", 4, ["-out"])
    assert tree(copied.path) == files | {"latest": "step 9"}
    assert (copied.path / "step 9/empty").is_dir()
    assert (copied.path / "run $(x)\n.sh").stat().st_mode & 0o7100 == 0o100
    assert not (copied.path / ".hidden").stat().st_mode & 0o111
    assert notes == [f"left out the link {source}/outside, which leads outside {source}"]

    await transfer(run, "-out/latest/.", CopyOrder("-out/latest/.", tmp_path / "contents"))
    await transfer(run, "-out/.hidden", CopyOrder("-out/.hidden", tmp_path / "contents"))
    assert tree(tmp_path / "contents") == {"poids é.pt": "weights", ".hidden": ""}
    with pytest.raises(UserError, match=r"cannot read .*absent: No such file"):
        await transfer(run, "absent", CopyOrder("absent", tmp_path / "never"))
    assert not (tmp_path / "never").exists()


async def test_an_image_with_no_program_is_named_as_such(tmp_path):
    with pytest.raises(NoSenderError):
        await transfer(image_with([], tmp_path), "bin", CopyOrder("bin", tmp_path / "home"))


def archive(*members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, kind, value in ((".", tarfile.DIRTYPE, ""), *members):
            member = tarfile.TarInfo(name)
            member.type = kind
            if kind == tarfile.REGTYPE:
                member.size = len(value)
            else:
                member.linkname = value
            tar.addfile(member, io.BytesIO(value.encode()))
    return data.getvalue()


FILE, LINK, HARD_LINK = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
WHOLE = archive(("a", FILE, "new"), ("b", FILE, "x" * 2000))
REFUSED = {
    "a name that climbs": (archive(("../../../escaped", FILE, "x")), 0),
    "a file below a link": (archive(("up", LINK, "../../.."), ("up/escaped", FILE, "x")), 0),
    "a link below a link": (archive(("up", LINK, "../../.."), ("up/escaped", LINK, "x")), 0),
    "a hard link to a file outside": (archive(("a", HARD_LINK, "../../out/a")), 0),
    "a folder where there is a link": (archive(("a", FILE, "new"), ("mine/escaped", FILE, "x")), 0),
    "a cut inside a file": (WHOLE[:2500], 0),
    "a cut between two files": (WHOLE[:1536], 0),
    "a damaged header": (WHOLE[:1536] + b"x" * 512 + WHOLE[2048:], 0),
    "a sender that failed after the last byte": (WHOLE, 1),
}


@pytest.mark.parametrize(("data", "code"), REFUSED.values(), ids=REFUSED)
async def test_a_bad_archive_changes_nothing(data, code, tmp_path):
    (tmp_path / "home/out").mkdir(parents=True)
    (tmp_path / "home/out/a").write_text("old")
    (tmp_path / "home/out/mine").symlink_to(tmp_path)
    before = tree(tmp_path)

    async def run(command, pass_on):
        await pass_on(data + command[-1].encode())
        return Ended(code, "")

    with pytest.raises(UserError):
        await transfer(run, "/out", CopyOrder("/out", tmp_path / "home"))
    assert tree(tmp_path) == before


async def test_output_that_is_lost_although_cat_succeeded_is_noticed(tmp_path):
    (tmp_path / "model.pt").write_bytes(bytes(1000))
    run = image_with(IMAGES["only a shell"], tmp_path)

    async def lossy(command, receive):
        output = bytearray()

        async def collect(chunk):
            output.extend(chunk)

        ended = await run(command, collect)
        await receive(bytes(output[:500]))
        return ended

    with pytest.raises(UserError, match="its end was lost"):
        await transfer(lossy, "model.pt", CopyOrder("model.pt", tmp_path / "home"))
    assert not (tmp_path / "home").exists()


async def test_a_cancelled_copy_leaves_nothing(tmp_path):
    async def run(command, pass_on):
        await pass_on(WHOLE[:2500])
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    copying = asyncio.create_task(transfer(run, "/out", CopyOrder("/out", tmp_path)))
    await asyncio.wait([copying])
    assert (copying.cancelled(), os.listdir(tmp_path)) == (True, [])


def test_a_file_that_grows_while_it_is_read_does_not_pass_for_whole(tmp_path):
    source = tmp_path / "model.pt"
    source.write_text("half")

    class Output(io.BytesIO):
        def write(self, data):
            if data == b"half":
                source.write_text("half and the rest")
            return super().write(data)

    output = Output()
    sender.send(str(source), output)
    with staged_copy(tmp_path / "home", str(source), lambda done, total: None) as copy:
        copy.add_archive(io.BytesIO(output.getvalue()))
        copy.publish(tmp_path / "home/model.pt", lambda text: None)
    assert tree(tmp_path / "home") == {"model.pt.partial": "half"}


async def test_a_large_file_passes_through_little_memory_and_reports_its_progress(tmp_path):
    size = 48 * 2**20
    with (tmp_path / "large").open("wb") as file:
        file.truncate(size)
    reports = []
    order = CopyOrder("large", tmp_path / "home", progress=lambda *report: reports.append(report))
    tracemalloc.start()
    try:
        await transfer(image_with(["python3"], tmp_path), "large", order)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 6
    assert (len(reports) > 10, reports[-1]) == (True, (size, size))
