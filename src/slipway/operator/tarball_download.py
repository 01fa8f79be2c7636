"""Downloads a tarball that a DataScienceCluster's `devFlags.manifests` names."""

from collections.abc import Sequence

import aiohttp
from yarl import URL

from slipway.platform.switches import is_allowed
from slipway.platform.tarballs import MAX_DOWNLOAD, TarballError

_MAX_REDIRECTS = 5


async def download_tarball(uri: str, prefixes: Sequence[str]) -> bytes:
    """Redirects are followed by hand, since each target must also lie under one of `prefixes`."""
    try:
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=60), auto_decompress=False, trust_env=True
        ) as session:
            for _ in range(_MAX_REDIRECTS):
                async with session.get(
                    uri, allow_redirects=False, headers={"Accept-Encoding": "identity"}
                ) as response:
                    if response.status == 200:
                        return await _read_capped(response)
                    if "Location" not in response.headers:
                        raise TarballError(f"the server answered {response.status}")
                    target = response.url.join(URL(response.headers["Location"]))
                uri = str(target)
                if not is_allowed(uri, prefixes):
                    raise TarballError(
                        f"it redirects to {target.with_query(None)}, outside --allow-manifests-from"
                    )
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise TarballError(f"cannot be fetched: {str(error) or 'timed out'}") from None
    raise TarballError("it redirects too often")


async def _read_capped(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > MAX_DOWNLOAD:
            raise TarballError(f"it is larger than {MAX_DOWNLOAD // 2**20} MiB")
    return bytes(data)
