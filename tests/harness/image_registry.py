"""A real OCI registry on loopback: Debian's build of the reference implementation."""

import base64
import hashlib
import json
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from tests.harness.daemons import Daemons, free_port
from tests.harness.debian import debian_program
from tests.harness.object_stores import accepts_connections

USER = "tester"
PASSWORD = "registry-password"
PASSWORD_BCRYPT = "$2b$04$abcdefghijklmnopqrstuuvMfIFKvu0UMo4ROgipiW53f9qa5YK3q"
OCI = "application/vnd.oci.image"


def registry_program() -> Path:
    return debian_program("docker-registry")


class ImageRegistry:
    """It asks for a password, which `auth` holds as `docker login` would save it."""

    auth = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    def __enter__(self) -> Self:
        port = free_port()
        self.host = f"127.0.0.1:{port}"
        self._daemons = Daemons()
        folder = self._daemons.folder
        self.storage = folder / "data"
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": self.host},
            "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
        }
        (folder / "htpasswd").write_text(f"{USER}:{PASSWORD_BCRYPT}\n")
        (folder / "config.json").write_text(json.dumps(config))
        try:
            self._daemons.start("registry", registry_program(), "serve", "config.json", env={})
            self._daemons.wait_until(lambda: accepts_connections("127.0.0.1", port), "the registry")
        except BaseException:
            self._daemons.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    def push(self, name: str, tag: str, layers: Sequence[bytes]) -> str:
        """Pushes gzipped tar layers as an index with one image. Returns the index's digest."""
        manifest = {
            "config": self._blob(name, b"{}", f"{OCI}.config.v1+json"),
            "layers": [self._blob(name, layer, f"{OCI}.layer.v1.tar+gzip") for layer in layers],
        }
        image = self._manifest(name, None, manifest, f"{OCI}.manifest.v1+json")
        index = {"manifests": [image | {"platform": {"os": "linux", "architecture": "amd64"}}]}
        return self._manifest(name, tag, index, f"{OCI}.index.v1+json")["digest"]

    def _blob(self, name: str, body: bytes, media_type: str) -> dict:
        descriptor = _descriptor(body, media_type)
        upload = self._send("POST", f"http://{self.host}/v2/{name}/blobs/uploads/", b"")
        self._send("PUT", f"{upload}&digest={descriptor['digest']}", body)
        return descriptor

    def _manifest(self, name: str, tag: str | None, fields: dict, media_type: str) -> dict:
        body = json.dumps({"schemaVersion": 2, "mediaType": media_type} | fields).encode()
        descriptor = _descriptor(body, media_type)
        url = f"http://{self.host}/v2/{name}/manifests/{tag or descriptor['digest']}"
        self._send("PUT", url, body, media_type)
        return descriptor

    def _send(self, method: str, url: str, body: bytes, media_type: str = "application/octet-stream") -> str:
        headers = {"Authorization": f"Basic {self.auth}", "Content-Type": media_type}
        with urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method)) as response:
            return response.headers["Location"]


def _descriptor(body: bytes, media_type: str) -> dict:
    digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
    return {"mediaType": media_type, "digest": digest, "size": len(body)}
