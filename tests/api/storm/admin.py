"""The storm's own client. It shares no code with the operator's, and sits out every restart."""

import asyncio
import time

import aiohttp

from slipway.client.client import path_of

PATIENCE = 180


def address(resource, item):
    return path_of(resource, item["metadata"].get("namespace"), item["metadata"]["name"])


async def until(probe, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, f"waited {PATIENCE} s for {what}"
        await asyncio.sleep(0.05)
    return result


class Admin:
    """Makes requests as an administrator, and repeats them until the API server answers."""

    def __init__(self, session):
        self.session = session

    async def call(self, method, path, body=None, *, allow=(), content_type="application/json"):
        """Returns the reply, or None after a status in `allow`."""
        deadline = time.monotonic() + PATIENCE
        last = None
        while time.monotonic() < deadline:
            try:
                headers = {"Content-Type": content_type}
                async with self.session.request(method, path, json=body, headers=headers) as response:
                    if response.ok:
                        return await response.json()
                    if response.status in allow:
                        return None
                    last = f"{response.status} {await response.text()}"
                    # A server that is starting may not know every kind yet.
                    if response.status < 500 and response.status not in (404, 429):
                        break
            except (aiohttp.ClientError, TimeoutError) as error:
                last = repr(error)
            await asyncio.sleep(0.2)
        raise AssertionError(f"{method} {path}: {last}")

    async def create(self, resource, manifest):
        # A conflict is our own first try, whose reply was lost.
        path = path_of(resource, manifest["metadata"].get("namespace"))
        created = await self.call("POST", path, manifest, allow=[409])
        return created or await self.call("GET", address(resource, manifest))

    async def patch(self, resource, item, change, subresource=""):
        """Changes that very object, if it still exists."""
        metadata = change.get("metadata", {}) | {"uid": item["metadata"]["uid"]}
        path = address(resource, item) + subresource
        body = change | {"metadata": metadata}
        content_type = "application/merge-patch+json"
        return await self.call("PATCH", path, body, allow=[404, 409, 422], content_type=content_type)

    async def delete(self, resource, item, **options):
        body = {"preconditions": {"uid": item["metadata"]["uid"]}, **options}
        await self.call("DELETE", address(resource, item), body, allow=[404, 409])
