"""Reads manifests and blobs from an OCI registry."""

import hashlib
import json
import platform
import re
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from yarl import URL

from slipway.storage.errors import FetchError, retried
from slipway.storage.settings import Env
from slipway.storage.transfer import RemoteFile
from slipway.storage.web_client import Headers, StatusError, WebClient, parse_url

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_REFERENCE = re.compile(
    r"(?P<host>localhost(:\d+)?|[\w-]+(\.[\w-]+)+(:\d+)?|[\w-]+:\d+)/(?P<repository>[a-z0-9][a-z0-9._/-]*)"
    r"(:(?P<tag>\w[\w.-]*))?(@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DOCKER_HUB = "registry-1.docker.io"
_ALIASES = {"docker.io": _DOCKER_HUB, "index.docker.io": _DOCKER_HUB}


@dataclass(frozen=True)
class ImageReference:
    """The parts of an image's name. `version` is a digest or a tag."""

    host: str
    repository: str
    version: str

    @classmethod
    def parse(cls, image: str) -> Self:
        if not (found := _REFERENCE.fullmatch(image)):
            raise FetchError("it is not an image's full name; write it as oci://REGISTRY/NAME[:TAG]")
        host = _ALIASES.get(found["host"], found["host"])
        repository = found["repository"]
        if host == _DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, found["digest"] or found["tag"] or "latest")

    def url(self, kind: str, name: str) -> URL:
        scheme = "http" if self.host.partition(":")[0] in {"localhost", "127.0.0.1"} else "https"
        return parse_url(f"{scheme}://{self.host}/v2/{self.repository}/{kind}/{name}")


class Registry:
    """Reads one image from its registry, and logs in when the registry asks."""

    def __init__(self, image: ImageReference, env: Env, client: WebClient) -> None:
        self._image = image
        self._env = env
        self._client = client
        # Shared with the blobs' readers, so that they see a renewed token.
        self._headers = {"Accept": ", ".join(_MANIFEST_TYPES)}

    async def layers(self) -> list[dict[str, Any]]:
        manifest = await self._manifest(self._image.version)
        if choices := manifest.get("manifests"):
            manifest = await self._manifest(max(choices, key=_suitability)["digest"])
        if not manifest.get("layers"):
            raise FetchError("its manifest lists no layers; name an image that holds /models")
        return list(manifest["layers"])

    async def blob(self, digest: str) -> RemoteFile:
        return await self._client.describe(digest, self._image.url("blobs", digest), self._headers)

    async def renew_token(self) -> None:
        """Tokens last for minutes, and a large image takes longer."""
        await self._manifest(self._image.version)

    async def _manifest(self, version: str) -> dict[str, Any]:
        url = self._image.url("manifests", version)
        try:
            try:
                body = await self._read(url, self._headers)
            except StatusError as error:
                if error.status != 401:
                    raise
                self._headers |= await self._authorization(error.challenge)
                body = await self._read(url, self._headers)
        except StatusError as error:
            raise FetchError(
                f"{self._image.host} shows no such image (HTTP {error.status}); check its name and tag and, "
                "if it is private, log in with docker or podman"
            ) from error
        if version.startswith("sha256:") and version != f"sha256:{hashlib.sha256(body).hexdigest()}":
            raise FetchError("its manifest does not match its digest; check the registry")
        return dict(json.loads(body))

    async def _authorization(self, challenge: str) -> Headers:
        login = saved_login(self._image, self._env)
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "bearer":
            return login
        fields = urllib.request.parse_keqv_list(urllib.request.parse_http_list(rest))
        query = {"service": fields.get("service", ""), "scope": f"repository:{self._image.repository}:pull"}
        grant = json.loads(await self._read(URL(fields["realm"]).update_query(query), login))
        return {"Authorization": f"Bearer {grant.get('token') or grant['access_token']}"}

    @retried
    async def _read(self, url: URL, headers: Headers) -> bytes:
        async with self._client.get(url, headers) as response:
            return await response.read()


def saved_login(image: ImageReference, env: Env) -> Headers:
    """What `docker login` or `podman login` saved for the image, its namespace or its registry."""
    home = env.get("HOME", "")
    places = (
        env.get("REGISTRY_AUTH_FILE"),
        f"{env['XDG_RUNTIME_DIR']}/containers/auth.json" if "XDG_RUNTIME_DIR" in env else None,
        env.get("XDG_CONFIG_HOME", f"{home}/.config") + "/containers/auth.json",
        env.get("DOCKER_CONFIG", f"{home}/.docker") + "/config.json",
    )
    for place in filter(None, places):
        if Path(place).is_file():
            saved = json.loads(Path(place).read_bytes()).get("auths", {})
            logins = {_scope(key): entry["auth"] for key, entry in saved.items() if entry.get("auth")}
            if scopes := [scope for scope in logins if f"{image.host}/{image.repository}/".startswith(scope)]:
                return {"Authorization": f"Basic {logins[max(scopes, key=len)]}"}
    return {}


def _scope(key: str) -> str:
    """The image prefix that a saved login is for. If the key is a URL, its path is not part of it."""
    scheme, _, address = key.rpartition("://")
    host, _, namespace = address.partition("/")
    if scheme:
        namespace = ""
    return f"{_ALIASES.get(host, host)}/{namespace}".rstrip("/") + "/"


def _suitability(choice: dict[str, Any]) -> tuple[bool, bool]:
    """Ranks the images of an index, highest first.

    A model is data, so another architecture's image will do. Attestations have the OS `unknown`.
    """
    target = choice.get("platform", {})
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    return target.get("os") == "linux", target.get("architecture") == machine
