"""What travels, what is refused, and what comes out at the other end."""

import ast
import base64
import hashlib
import io
import os
import random
import tarfile
from pathlib import Path

import pytest

from slipway.api.run_annotations import WORKDIR, ArchiveReference
from slipway.errors import UserError
from slipway.storage import packages, workdir
from slipway.submission import archive
from slipway.submission.selection import walk
from tests.harness.commands import run
from tests.unit.submission.projects import bundle_of, manifest_of, write


def travelling(folder):
    return {entry.name for entry in walk(folder) if not (folder / entry.name).is_dir()}


def reference_of(bundle):
    return ArchiveReference.parse(manifest_of(bundle)["metadata"]["annotations"][WORKDIR.key])


def unpacked(bundle, destination, mounted=()):
    parts = []
    for number, secret in enumerate(bundle.others):
        parts.append(destination.with_name(f"part-{number}"))
        parts[-1].write_bytes(base64.b64decode(secret.value["data"]["part"]))
    destination.mkdir(exist_ok=True)
    workdir.unpack(parts, reference_of(bundle).digest, str(destination), list(mounted))
    return destination


def test_what_travels_is_what_git_would_add(folder, tmp_path):
    names = (
        "a.py a.log keep.log top.txt x.swp private build/o build/forced.bin data/a.csv data/keep.csv "
        "sub/top.txt sub/a.tmp sub/deep/a.tmp sub/deep/b.log sub/build sub/docs/x/y.html sub/docs/y.md #note"
    )
    write(folder, dict.fromkeys(names.split(), ""))
    rules = (
        "*.log\n!keep.log\n/top.txt\nbuild/\n!build/o\ndata/*\n!data/keep.csv\n**/docs/**/*.html\n\\#note\n"
    )
    write(folder, {".gitignore": rules, "sub/.gitignore": "*.tmp", "sub/deep/.gitignore": "!*.tmp\n!b.log"})
    write(tmp_path, {"home/.config/git/ignore": "*.swp"})
    run("git", "init", cwd=folder)
    write(folder, {".git/info/exclude": "private"})
    run("git", "add", "--force", "build/forced.bin", cwd=folder)

    for start in (folder, folder / "sub"):
        listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=start).stdout
        assert travelling(start) == set(listed.split())
    assert {"build/forced.bin", "sub/deep/b.log"} <= travelling(folder)


def test_a_folder_that_its_repository_ignores_still_travels(folder):
    run("git", "init", cwd=folder)
    write(folder, {".gitignore": "*", "scratch/a.py": ""})
    assert travelling(folder / "scratch") == {"a.py"}


def test_credentials_and_environments_never_travel(folder):
    never = ".env sub/.env.local prod.env .git/config .slipway/format any/pyvenv.cfg c/conda-meta/x keys.txt"
    write(folder, dict.fromkeys(never.split(), "") | {".slipwayignore": "!*", "env/gym.py": ""})
    bundle = bundle_of(folder, command=["ls"], env_file=["keys.txt"])
    files = unpacked(bundle, folder.with_name("copy")).rglob("*")
    assert {path.name for path in files if path.is_file()} == {".slipwayignore", "gym.py", "unpacked"}


@pytest.mark.parametrize("rules", ["notes.txt\n!data/\n", "\ufeffnotes.txt  \r\n!data/\r\n"])
def test_slipwayignore_leaves_out_more_and_brings_back_what_git_ignores(folder, rules):
    write(folder, {".gitignore": "data/", ".slipwayignore": rules, "notes.txt": "", "data/a": ""})
    assert travelling(folder) == {".gitignore", ".slipwayignore", "data/a"}


def test_rules_that_cannot_be_read_stop_the_run(folder):
    write(folder, {".slipwayignore": "private/".encode("utf-16")})
    with pytest.raises(UserError, match="UTF-16"):
        travelling(folder)


def test_names_contents_modes_and_links_survive(folder, tmp_path):
    files = {"dätä set/é 1.bin": random.Random(0).randbytes(2_500_000), "run.sh": b"#!", "x" * 200: b""}
    write(folder, files)
    (folder / "run.sh").chmod(0o700)
    (folder / "empty").mkdir()
    os.mkfifo(folder / "pipe")
    write(tmp_path, {"outside/secret": "not for the cluster"})
    (folder / "away").symlink_to(tmp_path / "outside")
    (folder / "near").symlink_to(folder / "run.sh")

    bundle = bundle_of(folder, command=["./run.sh"])
    copy = unpacked(bundle, tmp_path / "copy")

    assert {name: (copy / name).read_bytes() for name in files} == files
    assert [name for name in files if os.access(copy / name, os.X_OK)] == ["run.sh"]
    assert (os.readlink(copy / "away"), os.readlink(copy / "near")) == (str(tmp_path / "outside"), "run.sh")
    assert ((copy / "empty").is_dir(), (copy / "pipe").exists()) == (True, False)
    assert [secret.value["metadata"]["name"] for secret in bundle.others] == reference_of(bundle).secret_names
    assert all(len(base64.b64decode(secret.value["data"]["part"])) < 2**20 for secret in bundle.others)
    assert ": 5 files, 2 MiB" in bundle.notes[0]
    assert bundle.notes[1].endswith("without their targets: away")


def test_only_an_edit_changes_the_digest(folder):
    write(folder, {"a.py": "1", "lib/b.py": "2"})
    first = reference_of(bundle_of(folder, command=["ls"]))
    os.utime(folder / "a.py", (0, 0))
    write(folder, {"lib/__pycache__/b.pyc": "", ".slipway/format": "1"})
    moved = folder.rename(folder.with_name("elsewhere"))
    assert reference_of(bundle_of(moved, command=["ls"])) == first
    write(moved, {"a.py": "3"})
    assert reference_of(bundle_of(moved, command=["ls"])) != first


def test_a_container_that_restarts_keeps_its_work_and_no_mount_is_written_over(folder, tmp_path):
    write(folder, {"state": "old", "out/model": "from the laptop"})
    bundle = bundle_of(folder, command=["ls"])
    copy = unpacked(bundle, tmp_path / "copy", mounted=["out"])
    write(copy, {"state": "new"})
    assert ((unpacked(bundle, copy) / "state").read_text(), (copy / "out").exists()) == ("new", False)


def test_what_a_claim_would_hide_is_not_sent(folder):
    write(folder, {"out/large.bin": random.Random(0).randbytes(9 * 2**20)})
    assert reference_of(bundle_of(folder, command=["ls"], mount=["results:./out/"])).parts == 1


def test_too_much_is_refused_with_its_largest_parts(folder):
    noise = random.Random(0).randbytes
    write(folder, {"models/v1/weights.bin": noise(7 * 2**20)})
    write(folder, {f"images/{number}.png": noise(100_000) for number in range(30)})
    with pytest.raises(
        UserError, match=r"8 MiB compressed.*v1/weights.bin \(7 MiB\), images/ \(3 MiB\).*--stage"
    ):
        bundle_of(folder, command=["ls"])
    bundle = bundle_of(folder, command=["ls"], stage="s3://bucket/code/")
    with bundle.upload.file:
        assert str(reference_of(bundle)) == f"s3://bucket/code/{bundle.upload.reference.digest}.workdir"
    assert bundle_of(folder, command=["ls"], cluster=False).others == []


def test_a_huge_file_is_refused_without_being_read(folder):
    with (folder / "dataset.h5").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(UserError, match=r"dataset.h5 \(1024.0 GiB\)"):
        bundle_of(folder, command=["ls"])


def test_the_walk_ends_at_the_limit_on_files(folder):
    write(folder, {f"frames/{number}": "" for number in range(30)})
    entries = walk(folder)
    with pytest.raises(UserError, match=r"more than 10 files.*frames/ \(10 or more files\)"):
        archive.pack(folder, entries, archive.IN_SECRETS._replace(entries=10))
    assert len(list(entries)) == 20


@pytest.mark.parametrize("stage", [None, "s3://bucket"])
def test_a_home_folder_is_refused_however_small(folder, tmp_path, stage):
    write(tmp_path, {"home/.ssh/id_rsa": "key"})
    for start in (Path.home(), tmp_path):
        with pytest.raises(UserError, match=r"home folder.*\.ssh/id_rsa"):
            bundle_of(start, command=["ls"], stage=stage)


def member(name, kind=tarfile.REGTYPE, target=""):
    made = tarfile.TarInfo(name)
    made.type = kind
    made.linkname = target
    return made


ESCAPES = {
    "a name with ..": lambda outside: [member("a/../../outside/x")],
    "an absolute name": lambda outside: [member(f"{outside}/x")],
    "a file through a link": lambda outside: [member("a", tarfile.SYMTYPE, str(outside)), member("a/x")],
    "a link through a link": lambda outside: [
        member("a", tarfile.SYMTYPE, "../outside"),
        member("a/kept", tarfile.SYMTYPE, "y"),
    ],
    "the marker through a link": lambda outside: [member(".slipway", tarfile.SYMTYPE, str(outside))],
    "a hard link": lambda outside: [member("a", tarfile.LNKTYPE, f"{outside}/kept")],
    "a device": lambda outside: [member("a", tarfile.CHRTYPE)],
}


@pytest.mark.parametrize("members", ESCAPES.values(), ids=ESCAPES)
def test_an_archive_cannot_write_outside_its_folder(folder, tmp_path, members):
    write(tmp_path, {"outside/kept": "as it was"})
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for each in members(tmp_path / "outside"):
            tar.addfile(each)
    write(tmp_path, {"part": data.getvalue()})
    with pytest.raises((ValueError, FileExistsError)):
        workdir.unpack([tmp_path / "part"], hashlib.sha256(data.getvalue()).hexdigest(), str(folder), [])
    assert {path.name: path.read_text() for path in (tmp_path / "outside").iterdir()} == {"kept": "as it was"}


def test_an_archive_that_was_swapped_is_not_unpacked(folder, tmp_path):
    write(folder, {"a.py": "1"})
    bundle = bundle_of(folder, command=["ls"])
    write(folder, {"a.py": "2"})
    bundle.others = bundle_of(folder, command=["ls"]).others
    with pytest.raises(ValueError, match="not the archive"):
        unpacked(bundle, tmp_path / "copy")
    assert list((tmp_path / "copy").iterdir()) == []


@pytest.mark.parametrize("module", [workdir, packages])
def test_a_program_for_the_jobs_own_python_suits_an_old_one_and_the_kubelet(module):
    text = Path(module.__file__).read_text()
    ast.parse(text, feature_version=(3, 6))
    assert ("$" in text, "import slipway" in text, "from slipway" in text) == (False, False, False)
