"""oci://IMAGE: the image's /models, put together from its layers. On a cluster the kubelet pulls instead."""

import hashlib
import posixpath
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from slipway.storage import archives
from slipway.storage.archives import ArchiveEntry
from slipway.storage.errors import FetchError
from slipway.storage.names import safe_name
from slipway.storage.registry import ImageReference, Registry
from slipway.storage.settings import Env
from slipway.storage.snapshot import Snapshot
from slipway.storage.transfer import download
from slipway.storage.web_client import WebClient

# In a layer, ".wh.NAME" deletes NAME from the layers below. The opaque marker empties its whole folder.
_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


async def locate(uri: str, env: Env, client: WebClient) -> Snapshot:
    registry = Registry(ImageReference.parse(uri.partition("://")[2]), env, client)
    layers = await registry.layers()
    for layer in layers:
        if not layer["mediaType"].endswith(("tar", "gzip")):
            raise FetchError(f"layers of type {layer['mediaType']} are not supported; push it with gzip")
    digests = [layer["digest"] for layer in layers]

    async def fill(folder: Path) -> None:
        links: dict[str, str] = {}
        for digest in digests:
            await registry.renew_token()
            await download([await registry.blob(digest)], folder.parent)
            layer = folder.parent / safe_name(digest)
            _verify(layer, digest)
            apply_layer(layer, folder, links)
        finish(folder, links)

    return Snapshot(repr(digests), fill)


def apply_layer(layer: Path, folder: Path, links: dict[str, str]) -> None:
    """Lays `layer` over `folder`, and deletes it. `links` gathers those of all layers so far."""
    # The layer is unpacked apart, because its whiteouts delete only the files of lower layers.
    upper = folder.with_name("layer")
    upper.mkdir()
    hidden: list[str] = []
    new_links = archives.extract(_model_members(layer, hidden), upper, folder)
    layer.unlink()
    files = [str(path.relative_to(upper)) for path in upper.rglob("*") if path.is_file()]
    for name in (*hidden, *new_links, *files):
        _remove(name, folder, links)
    for name in files:
        for parent in Path(name).parents:
            links.pop(str(parent), None)
            if (folder / parent).is_file():
                (folder / parent).unlink()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (upper / name).rename(folder / name)
    links |= new_links
    shutil.rmtree(upper)


def finish(folder: Path, links: dict[str, str]) -> None:
    """Resolve the links, once every layer has been applied."""
    folder.mkdir(exist_ok=True)
    archives.resolve_links(links, folder)
    if not any(folder.iterdir()):
        raise FetchError("the image has no files in /models; build it with the model there")


def _model_members(layer: Path, hidden: list[str]) -> Iterator[ArchiveEntry]:
    """The members below /models, named from there. What whiteouts delete is added to `hidden`."""
    for member in archives.members(layer):
        parent, base = posixpath.split(safe_name(member.name.lstrip("/")))
        if base.startswith(_WHITEOUT):
            gone = parent if base == _OPAQUE else posixpath.join(parent, base.removeprefix(_WHITEOUT))
            if not (name := _in_models(gone or "models")).startswith("/"):
                hidden.append(name)
        elif not (name := _in_models(f"{parent}/{base}")).startswith("/"):
            target = None if member.target is None else _in_models(member.target)
            yield replace(member, name=name, target=target)


def _in_models(path: str) -> str:
    """`path` relative to /models, or absolute if it lies elsewhere in the image."""
    path = posixpath.normpath("/" + path.lstrip("/"))
    return "" if path == "/models" else path.removeprefix("/models/")


def _remove(name: str, folder: Path, links: dict[str, str]) -> None:
    path = folder / name
    for link in [link for link in links if (folder / link).is_relative_to(path)]:
        del links[link]
    if path.is_dir():
        shutil.rmtree(path)
    elif path.is_file():
        path.unlink()


def _verify(layer: Path, digest: str) -> None:
    algorithm, _, expected = digest.partition(":")
    with layer.open("rb") as stream:
        if hashlib.file_digest(stream, algorithm).hexdigest() != expected:
            raise FetchError(f"layer {digest} does not match its digest; push the image again")
