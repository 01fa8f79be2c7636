"""Waits on a cluster until some objects are as the caller wants them."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TypeVar

from slipway.client.client import Client, path_of
from slipway.client.informer import Informer, Stored
from slipway.kube.objects import Metadata, Resource

T = TypeVar("T", bound=Stored)


def by_name(metadata: Metadata) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={metadata.name}"}


async def watch_until(
    client: Client,
    resource: Resource,
    record: type[T],
    namespace: str,
    selectors: Mapping[str, str],
    is_done: Callable[[list[T]], bool],
) -> list[T]:
    """Return the selected objects once `is_done` accepts them. An outage of the server is waited out."""
    # An informer would try for ever, so a refusal is provoked first. Often this is the only request.
    found, _ = await client.list_all(path_of(resource, namespace), record, selectors)
    if is_done(found):
        return found
    changed = asyncio.Event()
    informer = Informer(client, resource, record, lambda old, new: changed.set(), namespace, selectors)
    watching = asyncio.create_task(informer.run())
    try:
        await informer.synced.wait()
        while not is_done(found := list(informer.objects.values())):
            await changed.wait()
            changed.clear()
        return found
    finally:
        watching.cancel()
