"""hf://OWNER/MODEL[:REVISION] and hf://datasets/OWNER/NAME[:REVISION]

huggingface_hub finds the endpoint and the token. Every request goes through our own client, which has a time
limit, trusts a private CA, needs no writable home and keeps memory bounded.
"""

import asyncio
import json
import re
from collections.abc import Awaitable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import quote

from huggingface_hub import constants, errors, hf_hub_url
from huggingface_hub.utils import build_hf_headers, validate_repo_id  # type: ignore[attr-defined]
from yarl import URL

from slipway.storage.errors import FetchError, retried
from slipway.storage.names import TRAINABLE, Patterns
from slipway.storage.report import say
from slipway.storage.settings import Env
from slipway.storage.snapshot import Snapshot
from slipway.storage.transfer import SMALLEST_RANGE, RemoteFile, snapshot_of
from slipway.storage.web_client import Headers, StatusError, WebClient, may_carry_headers, parse_url

_Result = TypeVar("_Result")

_SAFETENSORS = {"model.safetensors", "model.safetensors.index.json"}
# The same weights for other frameworks, under the names that transformers and model authors give them.
_OTHER_FORMATS = (
    "pytorch_model*.bin",
    "pytorch_model.bin.index.json",
    "tf_model*.h5",
    "tf_model.h5.index.json",
    "flax_model*.msgpack",
    "flax_model.msgpack.index.json",
    "rust_model.ot",
    "original/consolidated*.pth",
)
_NEEDS_TOKEN = "if it is private or gated, set HF_TOKEN to the token of an account that has access"


async def locate(uri: str, env: Env, client: WebClient) -> Snapshot:
    dataset = re.fullmatch(r"hf://datasets/([^/:]+/[^/:]+/?(?::.*)?)", uri)
    kind = "dataset" if dataset else "model"
    repository, revision = parse(f"hf://{dataset[1]}" if dataset else uri)
    if constants.HF_HUB_OFFLINE:
        raise FetchError("HF_HUB_OFFLINE is set; unset it, or give the model's folder as file://")
    headers = build_hf_headers(library_name="slipway")
    commit = await _commit(kind, repository, revision, headers, client)
    tree = parse_url(f"{constants.ENDPOINT}/api/{kind}s/{repository}/tree/{commit}?recursive=true")
    sizes = await _explaining_refusal(_sizes(tree, headers, client))
    if not sizes:
        raise FetchError("the repository holds no files; check its name and revision")
    patterns = Patterns.from_env(env)
    names = patterns.select(list(sizes))
    chosen_by_the_user = patterns.allow not in ((), TRAINABLE)
    if not chosen_by_the_user and (skipped := duplicate_weights(names)):
        say(f"Leaving out copies of the safetensors weights: {', '.join(skipped)}")
        names = [name for name in names if name not in skipped]

    async def describe(name: str) -> RemoteFile:
        # By commit, so that a push during the download cannot mix two revisions.
        url = parse_url(hf_hub_url(repository, name, repo_type=kind, revision=commit))
        size = sizes[name]
        if size < SMALLEST_RANGE:
            return client.file(name, url, headers, size=size, version=commit, serves_ranges=False)
        return replace(await client.describe(name, url, headers), version=commit)

    files = await _explaining_refusal(asyncio.gather(*map(describe, names)))
    path = f"datasets/{repository}" if dataset else repository
    snapshot = snapshot_of(f"{constants.ENDPOINT}/{path}", files)
    return replace(snapshot, fill=lambda folder: _explaining_refusal(snapshot.fill(folder)))


def parse(uri: str) -> tuple[str, str | None]:
    """Return the repository, and the revision if the URI has one."""
    found = re.fullmatch(r"hf://(\w[\w.-]*/\w[\w.-]*)/?(?::(\S+))?", uri)
    if not found:
        raise FetchError("it does not name a repository; write it as hf://OWNER/MODEL[:REVISION]")
    try:
        validate_repo_id(found[1])
    except errors.HFValidationError as error:
        raise FetchError("the Hub allows no such name; write it as hf://OWNER/MODEL[:REVISION]") from error
    return found[1], found[2]


def duplicate_weights(names: list[str]) -> list[str]:
    """The files that no server reads from a transformers model which also has safetensors."""
    if "config.json" not in names or _SAFETENSORS.isdisjoint(names):
        return []
    return [
        name
        for name in names
        if any(fnmatchcase(name, glob) and name.count("/") == glob.count("/") for glob in _OTHER_FORMATS)
    ]


async def _explaining_refusal(step: Awaitable[_Result]) -> _Result:
    """Await `step`, and turn an HTTP refusal into advice about tokens.

    A gated repository shows its summary to anyone, and may refuse at any later step.
    """
    try:
        return await step
    except* StatusError as refusals:
        refusal = refusals.exceptions[0]
        assert isinstance(refusal, StatusError)
        raise FetchError(f"its files are withheld (HTTP {refusal.status}); {_NEEDS_TOKEN}") from refusal


async def _sizes(tree: URL, headers: Headers, client: WebClient) -> dict[str, int]:
    """Every file, page by page. The list in a repository's summary is cut short if it is long."""
    sizes: dict[str, int] = {}
    page: URL | None = tree
    while page:
        entries, page = await _page(page, headers if may_carry_headers(tree, page) else {}, client)
        sizes |= {entry["path"]: entry["size"] for entry in entries if entry["type"] == "file"}
    return sizes


@retried
async def _page(url: URL, headers: Headers, client: WebClient) -> tuple[list[dict[str, Any]], URL | None]:
    """One page of a listing, and the URL of the next."""
    async with client.get(url, headers) as response:
        following = response.links.get("next")
        return json.loads(await response.read()), URL(following["url"]) if following else None


@retried
async def _commit(
    kind: str, repository: str, revision: str | None, headers: Headers, client: WebClient
) -> str:
    """The commit that `revision`, or else the default branch, points to."""
    address = f"{constants.ENDPOINT}/api/{kind}s/{repository}"
    if revision:
        address += f"/revision/{quote(revision, safe='')}"
    try:
        async with client.get(parse_url(address), headers) as response:
            summary = await response.read()
    except StatusError as error:
        if error.headers.get("X-Error-Code") == "RevisionNotFound":
            raise FetchError(f"it has no revision {revision!r}; name a branch, tag or commit") from error
        raise FetchError(
            f"the Hub shows no such {kind} (HTTP {error.status}); check its name and, {_NEEDS_TOKEN}"
        ) from error
    try:
        return str(json.loads(summary)["sha"])
    except (ValueError, LookupError, TypeError) as error:
        raise FetchError(f"{constants.ENDPOINT} names no commit for it; check HF_ENDPOINT") from error
