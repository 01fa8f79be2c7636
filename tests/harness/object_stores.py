"""Real object stores: MinIO for S3, and Azurite for Azure Blob."""

import base64
import datetime
import hashlib
import hmac
import json
import os
import platform
import secrets
import socket
import ssl
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode

import trustme
from obstore.store import AzureStore, ObjectStore, S3Store

from tests.harness import UnavailableError, downloads
from tests.harness.cache import cached
from tests.harness.certificates import write_self_signed
from tests.harness.commands import run
from tests.harness.daemons import Daemons, free_port

MINIO_PACKAGE = "minio-server=2025.01.20.14.49.07"
NODE_PACKAGE = "nodejs=24.16.0"
AZURITE_PACKAGE = "azurite@3.37.0"


def minio_program() -> Path:
    if sys.platform != "linux":
        raise UnavailableError("the tests run MinIO on Linux only")
    pins = (MINIO_PACKAGE, platform.machine())
    prefix = cached("minio", pins, lambda folder: downloads.install_conda_packages(folder, MINIO_PACKAGE))
    return prefix / "bin/minio"


def azurite_prefix() -> Path:
    def fill(folder: Path) -> None:
        downloads.install_conda_packages(folder, NODE_PACKAGE)
        env = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
        run(folder / "bin/npm", "install", "--global", f"--prefix={folder}", *quiet, AZURITE_PACKAGE, env=env)

    return cached("azurite", (NODE_PACKAGE, AZURITE_PACKAGE, platform.machine()), fill)


def accepts_connections(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def upload_folder(store: ObjectStore, folder: Path, prefix: str) -> None:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            store.put(f"{prefix}/{path.relative_to(folder)}".lstrip("/"), path)


class MinIO:
    """A server with one bucket, on an address that this process has. With `tls`, `ca_bundle` trusts it."""

    region = "us-east-1"
    bucket = "models"

    def __init__(self, address: str = "127.0.0.1", *, tls: bool = False, self_signed: bool = False) -> None:
        self.self_signed = self_signed
        self.address = address
        self.port = free_port()
        self.tls = tls
        self.endpoint = f"{'https' if tls else 'http'}://{address}:{self.port}"
        self.access_key = secrets.token_hex(8)
        self.secret_key = secrets.token_hex(16)
        self.ca_bundle: Path | None = None

    def __enter__(self) -> Self:
        self._daemons = Daemons()
        try:
            self._start()
        except BaseException:
            self._daemons.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    @property
    def env(self) -> dict[str, str]:
        """What a client needs to reach it."""
        return self._keys | {"AWS_ENDPOINT_URL": self.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}

    @property
    def data_connection(self) -> dict[str, str]:
        """The keys of an Open Data Hub data connection's Secret."""
        return self._keys | {"AWS_S3_ENDPOINT": self.endpoint, "AWS_S3_BUCKET": self.bucket}

    def store(self, bucket: str = bucket) -> S3Store:
        trust = {"root_certificate": self.ca_bundle.read_text()} if self.ca_bundle else {"allow_http": True}
        keys = {"access_key_id": self.access_key, "secret_access_key": self.secret_key, "expires_at": None}
        return S3Store(
            bucket,
            aws_endpoint_url_s3=self.endpoint,
            region=self.region,
            credential_provider=lambda: keys | {"token": None},
            client_options=trust | {"timeout": "10m"},
        )

    def upload_folder(self, folder: Path, prefix: str, bucket: str = bucket) -> str:
        """Returns the s3:// URI of the copy."""
        upload_folder(self.store(bucket), folder, prefix)
        return f"s3://{bucket}/{prefix}"

    def make_bucket(self, name: str, *, public: bool = False) -> None:
        self.put(name)
        if public:
            statement = {
                "Effect": "Allow",
                "Principal": {"AWS": ["*"]},
                "Action": ["s3:GetObject", "s3:ListBucket"],
                "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            }
            policy = {"Version": "2012-10-17", "Statement": [statement]}
            self.put(name, json.dumps(policy).encode(), query="policy=")

    def put(self, path: str, body: bytes = b"", *, query: str = "") -> None:
        """A signed PUT, for what obstore cannot make: buckets, policies and folder markers."""
        now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
        scope = f"{now[:8]}/{self.region}/s3/aws4_request"
        payload = hashlib.sha256(body).hexdigest()
        headers = {"host": f"{self.address}:{self.port}", "x-amz-content-sha256": payload, "x-amz-date": now}
        lines = [f"{name}:{value}" for name, value in headers.items()]
        names = ";".join(headers)
        canonical = "\n".join(["PUT", f"/{quote(path)}", query, *lines, "", names, payload])
        message = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        signature = f"AWS4{self.secret_key}".encode()
        for part in (*scope.split("/"), message):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.access_key}/{scope}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        _put(f"{self.endpoint}/{quote(path)}?{query}", body, headers, self.ca_bundle)

    @property
    def _keys(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": self.region,
        }

    def _start(self) -> None:
        folder = self._daemons.folder
        (certificates := folder / "certs").mkdir()
        if self.self_signed:
            self.ca_bundle = certificates / "public.crt"
            write_self_signed(self.address, self.ca_bundle, certificates / "private.key")
        elif self.tls:
            authority = trustme.CA()
            self.ca_bundle = folder / "ca.pem"
            authority.cert_pem.write_to_path(self.ca_bundle)
            certificate = authority.issue_cert(self.address)
            certificate.cert_chain_pems[0].write_to_path(certificates / "public.crt")
            certificate.private_key_pem.write_to_path(certificates / "private.key")
        env = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        options = (f"--address={self.address}:{self.port}", f"--certs-dir={certificates}")
        self._daemons.start("minio", minio_program(), "server", *options, "data", env=env)

        def has_bucket() -> bool:
            try:
                self.make_bucket(self.bucket)
            except urllib.error.URLError as error:
                raise AssertionError(error) from error
            return True

        self._daemons.wait_until(has_bucket, "MinIO")


class Azurite:
    """A Blob service on loopback, with one account and one container."""

    account = "slipway"
    container = "models"
    url = f"https://{account}.blob.core.windows.net/{container}"

    def __enter__(self) -> Self:
        port = free_port()
        prefix = azurite_prefix()
        self.endpoint = f"http://127.0.0.1:{port}/{self.account}"
        self.key = base64.b64encode(secrets.token_bytes(32)).decode()
        self._daemons = Daemons()
        try:
            self._daemons.start(
                "azurite",
                *(prefix / "bin/node", prefix / "bin/azurite-blob", "--disableTelemetry", "--silent"),
                *("--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"),
                env={"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"},
            )
            self._daemons.wait_until(lambda: accepts_connections("127.0.0.1", port), "Azurite")
            _put(f"{self.endpoint}/{self.container}?restype=container&{self.signature('c')}", b"", {})
        except BaseException:
            self._daemons.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    @property
    def env(self) -> dict[str, str]:
        return {"AZURE_SERVICE_URL": self.endpoint, "AZURE_STORAGE_ACCESS_KEY": self.key}

    def upload_folder(self, folder: Path, prefix: str) -> str:
        """Returns the URL that the copy would have in Azure."""
        config = {"account_name": self.account, "account_key": self.key, "endpoint": self.endpoint}
        store = AzureStore(self.container, config=config, client_options={"allow_http": True})
        upload_folder(store, folder, prefix)
        return f"{self.url}/{prefix}"

    def signature(self, permissions: str) -> str:
        """A shared access signature for the account, as a query string."""
        fields = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2100-01-01", "sv": "2019-12-12"}
        signed = [self.account, permissions, "b", "sco", "", fields["se"], "", "", fields["sv"], ""]
        digest = hmac.digest(base64.b64decode(self.key), "\n".join(signed).encode(), "sha256")
        return urlencode(fields | {"sig": base64.b64encode(digest).decode()})


def _put(url: str, body: bytes, headers: dict[str, str], ca_bundle: Path | None = None) -> None:
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_bundle))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    opener.open(urllib.request.Request(url, body, headers, method="PUT"), timeout=30).close()
