"""Data connections: Secrets that name a bucket and hold its keys, in Open Data Hub's layout."""

import re
from base64 import b64encode
from datetime import datetime
from typing import NamedTuple

import msgspec
from aiohttp import web
from yarl import URL

from slipway.api.kserve import ODH
from slipway.client.client import ApiError, path_of
from slipway.kube.objects import SECRET, Json, Record, WorkloadMetadata
from slipway.kube.rules import check_label_name
from slipway.storage.report import without_credentials
from slipway.ui.access import RequestRefusedError
from slipway.ui.cluster_view import ClusterView
from slipway.ui.page_context import NAME, Form, PageContext, read_form

_LABELS = {f"{ODH}dashboard": "true", f"{ODH}managed": "true"}
_KEYS = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "endpoint": "AWS_S3_ENDPOINT",
    "bucket": "AWS_S3_BUCKET",
    "region": "AWS_DEFAULT_REGION",
}
_LONGEST_VALUE = 2_000

routes = web.RouteTableDef()


class _Place(Record, frozen=True):
    """The part of a Secret that says where the bucket is. The keys are never decoded, so cannot be shown."""

    endpoint: bytes = msgspec.field(default=b"", name=_KEYS["endpoint"])
    bucket: bytes = msgspec.field(default=b"", name=_KEYS["bucket"])
    region: bytes = msgspec.field(default=b"", name=_KEYS["region"])


class _Secret(Record, frozen=True):
    metadata: WorkloadMetadata
    data: _Place = _Place()


class Connection(NamedTuple):
    """A data connection as the pages show it: where its bucket is, but never its keys."""

    name: str
    namespace: str
    uid: str
    created: datetime | None
    endpoint: str
    bucket: str
    region: str


async def connections_in(cluster: ClusterView, namespace: str) -> list[Connection]:
    selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in _LABELS.items())}
    return list(map(_connection, await cluster.list_all(SECRET, namespace, _Secret, selector)))


def _connection(secret: _Secret) -> Connection:
    metadata = secret.metadata
    endpoint, bucket, region = (
        each.decode(errors="replace") for each in msgspec.structs.astuple(secret.data)
    )
    endpoint = without_credentials(endpoint) if "://" in endpoint else endpoint.rpartition("@")[2]
    return Connection(
        metadata.name, metadata.namespace, metadata.uid, metadata.creation_timestamp, endpoint, bucket, region
    )


@routes.get("/connections")
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    cluster = context.cluster
    if not await cluster.may("list", SECRET, context.namespace):
        where = f"the namespace {context.namespace}" if context.namespace else "all namespaces"
        raise RequestRefusedError(403, f"data connections are Secrets, and you may not list those in {where}")
    return context.render(
        "connections.html",
        connections=await connections_in(cluster, context.namespace),
        may_create=not context.namespace or await cluster.may("create", SECRET, context.namespace),
        may_delete=not context.namespace or await cluster.may("delete", SECRET, context.namespace),
    )


@routes.get("/connections/new")
async def ask(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    return context.render("connection_form.html", form=Form({"namespace": await context.form_namespace()}))


@routes.post("/connections/new")
async def create(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    form = await read_form(request)
    _check(form)
    if not form.errors:
        try:
            await context.cluster.client.create(SECRET, _manifest(form), _Secret)
        except ApiError as error:
            form.mark_refusal(error)
    if form.errors:
        return context.render("connection_form.html", 422, form=form)
    raise web.HTTPSeeOther(
        context.link("/connections", namespace=form["namespace"] if context.namespace else "")
    )


@routes.post(f"/connections/{{namespace:{NAME}}}/{{name:{NAME}}}/delete")
async def delete(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    form = await read_form(request)
    path = path_of(SECRET, request.match_info["namespace"], request.match_info["name"])
    if secret := await context.cluster.client.get(path, _Secret):
        if not _LABELS.items() <= secret.metadata.labels.items() or form["uid"] != secret.metadata.uid:
            raise RequestRefusedError(
                409, "that Secret is not the data connection that was shown; it is kept"
            )
        await context.cluster.client.delete(path, secret.metadata.uid)
    raise web.HTTPSeeOther(context.link("/connections"))


def _check(form: Form) -> None:
    form.check_namespace()
    form.require("name", "access_key", "secret_key", "bucket")
    for problem in check_label_name(form["name"], ()):
        form.mark("name", str(problem))
    for name in _KEYS:
        if len(form[name]) > _LONGEST_VALUE or not form[name].isprintable():
            form.mark(name, f"use one line of up to {_LONGEST_VALUE} characters")
    if form["endpoint"] and not _is_endpoint(form["endpoint"]):
        form.mark("endpoint", "write it as https://HOST or http://HOST:PORT, with no password and no query")
    if not re.fullmatch(r"[\w.-]*", form["bucket"], re.ASCII):
        form.mark("bucket", "write the bucket's name alone, with no s3:// and no path")
    if not re.fullmatch(r"[\w.-]*", form["region"], re.ASCII):
        form.mark("region", "write it like us-east-1")


def _is_endpoint(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and not re.search(r"[@?#\s]", text)


def _manifest(form: Form) -> Json:
    metadata = {
        "name": form["name"],
        "namespace": form["namespace"],
        "labels": _LABELS,
        "annotations": {f"{ODH}connection-type": "s3"},
    }
    data = {key: b64encode(form[name].encode()).decode() for name, key in _KEYS.items() if form[name]}
    return {"apiVersion": SECRET.api_version, "kind": SECRET.kind, "metadata": metadata, "data": data}
