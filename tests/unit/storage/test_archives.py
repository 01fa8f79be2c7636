import asyncio
import contextlib
import pickle
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.storage import archives, images, transfer
from slipway.storage.errors import FetchError
from tests.harness.archives import ArchiveLink, files_in, tar_of, write_files, zip_of

FILES = {"a": b"a", "sub/empty": b""}
TORCH_SAVE = zip_of({"model/data.pkl": b"", "model/data/0": b"", "model/version": b"3"})


def unpacked(tmp_path, packed, name="model.tar"):
    folder = write_files(tmp_path / "model", {name: packed})
    archives.replace_with_contents(folder / name, folder)
    return files_in(folder)


ARCHIVES = {
    "m.zip": zip_of(FILES),
    "m.tar": tar_of(FILES, ""),
    "M.TGZ": tar_of(FILES),
    "m.tar.xz": tar_of(FILES, "xz"),
    "m.gz": tar_of(FILES),
    "really-a-tar.zip": tar_of(FILES),
    "no-suffix": zip_of(FILES),
}
NOT_ARCHIVES = {
    "m.pt": zip_of(FILES),
    "m.mar": zip_of(FILES),
    "m.pth.tar": zip_of(FILES),
    "torch-save": TORCH_SAVE,
    "checkpoint.tar": TORCH_SAVE,
    "scripted.zip": zip_of({"model/data.pkl": b"", "model/.data/version": b"10"}),
    "before-pytorch-1.6.tar": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "zeros": bytes(20480),
    "empty": b"",
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_gives_way_to_its_contents(tmp_path, name):
    assert unpacked(tmp_path, ARCHIVES[name], name) == FILES


@pytest.mark.parametrize("name", NOT_ARCHIVES)
def test_a_model_file_stays_whole(tmp_path, name):
    assert unpacked(tmp_path, NOT_ARCHIVES[name], name) == {name: NOT_ARCHIVES[name]}


@pytest.mark.parametrize("name", ["model.zip", "no-suffix"])
def test_a_pickle_alone_does_not_make_a_checkpoint(tmp_path, name):
    files = {"model/data.pkl": b"d", "model/model.joblib": b"m"}
    assert unpacked(tmp_path, zip_of(files), name) == files


def test_a_hard_link_keeps_its_content_when_a_later_member_replaces_its_target(tmp_path):
    packed = tar_of([("a", b"1"), ("b", ArchiveLink("a", hard=True)), ("a", b"2")])
    assert unpacked(tmp_path, packed) == {"a": b"2", "b": b"1"}


def test_a_tar_that_ends_in_a_zip_is_a_tar(tmp_path):
    files = {"config": b"c", "model.pt": zip_of(FILES)}
    assert unpacked(tmp_path, tar_of(files, "")) == files


@pytest.mark.parametrize("pack", [tar_of, zip_of])
def test_links_within_the_archive_give_their_targets_content(tmp_path, pack):
    packed = pack({"latest": ArchiveLink("v1"), "v1/weights": ArchiveLink("../blobs/x"), "blobs/x": b"w"})
    assert unpacked(tmp_path, packed) == {"latest/weights": b"w", "v1/weights": b"w", "blobs/x": b"w"}


REFUSED = {
    "a name that climbs": (zip_of({"a/../../x": b""}), "is unsafe"),
    "an absolute name": (tar_of({"/nonexistent/x": b""}), "is unsafe"),
    "a link that climbs": (tar_of({"a": ArchiveLink("../x")}), "is unsafe"),
    "a hard link that climbs": (tar_of({"a/b": ArchiveLink("../x", hard=True)}), "is unsafe"),
    "a circle of links": (tar_of({"a": ArchiveLink("b"), "b": ArchiveLink("a")}), "leads to no file"),
    "a link to its own folder": (tar_of({"a/f": b"", "a/b": ArchiveLink(".")}), "leads to no file"),
    "nothing but folders": (tar_of({"a": None}), "holds no files"),
    "a cut between members": (tar_of({"a": b"a", "b": b"b"}, "")[:1024], "not a whole"),
    "a wrong checksum": (tar_of(FILES)[:-8] + bytes(8), "not a whole"),
    "a cut zip": (zip_of(FILES)[:-30], "not a whole"),
}


@pytest.mark.parametrize(("packed", "expected"), REFUSED.values(), ids=REFUSED)
def test_a_bad_archive_is_refused(tmp_path, packed, expected):
    with pytest.raises(FetchError, match=expected):
        unpacked(tmp_path, packed)


LAYERS = {
    "an opaque folder hides only lower layers": (
        [{"models/d/old": b"", "models/kept": b""}, {"models/d/new": b"", "models/d/.wh..wh..opq": b""}],
        {"kept": b"", "d/new": b""},
    ),
    "the whole folder is deleted and made again": (
        [{"models/old": b""}, {".wh.models": b""}, {"models/new": b""}],
        {"new": b""},
    ),
    "a link follows its target through later layers": (
        [{"models/w": b"1", "models/link": ArchiveLink("/models/w")}, {"models/w": b"2"}],
        {"w": b"2", "link": b"2"},
    ),
    "a hard link keeps the content of its own layer": (
        [{"models/w": b"1", "models/link": ArchiveLink("models/w", hard=True)}, {"models/w": b"2"}],
        {"w": b"2", "link": b"1"},
    ),
    "a hard link to a lower layer outlasts its target": (
        [{"models/w": b"1"}, {"models/link": ArchiveLink("models/w", hard=True)}, {"models/.wh.w": b""}],
        {"link": b"1"},
    ),
    "a file replaces a link, and a folder a file": (
        [{"models/a": ArchiveLink("b"), "models/b": b""}, {"models/a": b"a", "models/b/c": b"c"}],
        {"a": b"a", "b/c": b"c"},
    ),
    "a look-alike folder is not taken": ([{"./models/a": b"", "models2/b": b""}], {"a": b""}),
}


def flatten(layers, folder):
    links = {}
    for layer in layers:
        folder.with_name("packed").write_bytes(tar_of(layer))
        images.apply_layer(folder.with_name("packed"), folder, links)
    images.finish(folder, links)


@pytest.mark.parametrize(("layers", "expected"), LAYERS.values(), ids=LAYERS)
def test_layers_combine_as_in_a_container(tmp_path, layers, expected):
    flatten(layers, tmp_path / "model")
    assert files_in(tmp_path / "model") == expected


def test_an_image_without_models_is_refused(tmp_path):
    with pytest.raises(FetchError, match="no files in /models"):
        flatten([{"bin/sh": b""}], tmp_path / "model")


# At most three steps up in a name, from a folder that lies deeper: a fault stays in the test's own folder.
STEPS = st.sampled_from(["a", "a", "b", "..", ".", "", "victim", "..\\", ".wh...", ".wh.a"])
NAMES = st.tuples(st.sampled_from(["", "", "ROOT/"]), st.lists(STEPS, min_size=1, max_size=3).map("/".join))
NAMES = NAMES.map("".join).filter(lambda name: name and not name.startswith("/"))
MEMBERS = st.lists(
    st.tuples(NAMES, st.just(b"new") | st.none() | st.builds(ArchiveLink, NAMES, st.booleans())), max_size=4
)


def as_tar(members, folder):
    folder.with_name("packed").write_bytes(tar_of(members))
    archives.unpack(folder.with_name("packed"), folder)


def as_zip(members, folder):
    folder.with_name("packed").write_bytes(zip_of(dict(members)))
    archives.unpack(folder.with_name("packed"), folder)


def as_layers(members, folder):
    flatten([[(f"models/{name}", member)] for name, member in members], folder)


def as_keys(members, folder):
    async def read(_):
        yield memoryview(b"new")

    asyncio.run(transfer.download([transfer.RemoteFile(name, 3, "v", read) for name, _ in members], folder))


@pytest.mark.parametrize("deliver", [as_tar, as_zip, as_layers, as_keys])
@settings(max_examples=80, derandomize=True, database=None, deadline=None)
@given(members=MEMBERS)
def test_no_name_or_link_reaches_outside_the_folder(deliver, members):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, *"0123456789")
        folder = root / "x/y/model"
        folder.mkdir(parents=True)
        victims = {"victim": b"old", "x/victim": b"old", "x/y/victim": b"old"}
        write_files(root, victims)
        before = files_in(Path(scratch))

        def placed(member):
            return ArchiveLink(member.target.replace("ROOT", str(root)), member.hard)

        members = [
            (name.replace("ROOT", str(root)), placed(member) if isinstance(member, ArchiveLink) else member)
            for name, member in members
        ]
        with contextlib.suppress(FetchError, OSError, ExceptionGroup):
            deliver(members, folder)

        ours = (folder, folder.with_name("packed"), folder.with_name("layer"))
        outside = {
            name: content
            for name, content in files_in(Path(scratch)).items()
            if not any(Path(scratch, name).is_relative_to(path) for path in ours)
        }
        assert outside == before
        assert b"old" not in files_in(folder).values()
