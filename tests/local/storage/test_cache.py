import pytest

from tests.harness.archives import files_in, write_files
from tests.harness.web_server import CannedReply, HeldReply


@pytest.fixture
def cached(tmp_path):
    return {"SLIPWAY_CACHE": tmp_path / "cache"}


def test_only_a_changed_model_is_fetched_again(fetch, minio, cached, tmp_path):
    uri = minio.upload_folder(write_files(tmp_path / "model", {"config": b"1", "1/old": b"o"}), "changing")
    fetch.succeeds(uri, env=minio.env | cached)
    first = (fetch.dest / "config").stat()
    fetch.succeeds(uri, env=minio.env | cached, dest=tmp_path / "second")
    assert (tmp_path / "second/config").stat().st_ino == first.st_ino
    assert first.st_mode & 0o222 == 0

    minio.store().put("changing/config", b"2")
    fetch.succeeds(uri, env=minio.env | cached)
    assert files_in(fetch.dest) == {"config": b"2", "1/old": b"o"}

    minio.store().delete("changing/1/old")
    fetch.succeeds(uri, env=minio.env | cached)
    assert [path.name for path in fetch.dest.iterdir()] == ["config"]
    assert files_in(tmp_path / "second") == {"config": b"1", "1/old": b"o"}


def test_a_source_that_names_no_version_is_always_fetched(fetch, web, cached):
    for content in (b"1", b"2"):
        fetch.succeeds(web.serve("/model.bin", CannedReply(content, etag=False)), env=cached)
        assert files_in(fetch.dest) == {"model.bin": content}


def test_concurrent_runs_share_one_download(fetch, web, cached, tmp_path):
    held = HeldReply(b"weights")
    url = web.serve("/model.bin", held)
    first = fetch.start(url, env=cached)
    assert held.started.wait(60)
    second = fetch.start(url, env=cached, dest=tmp_path / "second")
    assert any(line.startswith("Waiting") for line in second.stdout)
    held.released.set()
    for process in (first, second):
        process.communicate()
    assert files_in(fetch.dest) == {"model.bin": b"weights"}
    assert files_in(tmp_path / "second") == {"model.bin": b"weights"}
    assert [request.headers["Range"] for request in web.requests].count("bytes=0-6") == 1


def test_a_local_folder_is_linked_and_not_copied(fetch, cached, tmp_path):
    source = write_files(tmp_path / "model", {"sub/weights": b"w"})
    fetch.succeeds(source, env=cached)
    assert (fetch.dest / "sub/weights").resolve() == source / "sub/weights"
    assert (source / "sub/weights").stat().st_mode & 0o200
