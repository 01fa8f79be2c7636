"""The pages that list, add, edit and delete data connections."""

import re
from base64 import b64encode

from aiohttp import web
from yarl import URL

from slipway.api.kserve import ODH
from slipway.backends.retries import fails_to_fetch, retry_now
from slipway.client.client import FIELD_MANAGER, ApiError, path_of
from slipway.kube.objects import SECRET, Json
from slipway.kube.rules import check_label_name
from slipway.ui.access import RequestRefusedError
from slipway.ui.cluster_view import if_allowed
from slipway.ui.connections import (
    FIELD_KEYS,
    LABELS,
    Connection,
    ConnectionSecret,
    connection_of,
    connections_in,
    users_in,
)
from slipway.ui.page_context import NAME, Form, PageContext, read_form

_PATH = f"/connections/{{namespace:{NAME}}}/{{name:{NAME}}}"
_PLACE_FIELDS = ("endpoint", "bucket", "region")
_KEY_FIELDS = ("access_key", "secret_key")
_LONGEST_VALUE = 2_000

routes = web.RouteTableDef()


async def editable_connections(context: PageContext, namespace: str, names: set[str]) -> list[str]:
    """Return those of the Secrets that are data connections which the user may edit."""
    if not names or not await context.view.may("patch", SECRET, namespace):
        return []
    cluster = context.cluster
    key = ("connections", namespace)
    found = await cluster.cache.get(key, 10, lambda: if_allowed(connections_in(cluster, namespace)))
    return [each.name for each in found or () if each.name in names and each.bucket]


@routes.get("/connections")
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    cluster = context.cluster
    namespace = context.namespace
    if not await cluster.may("list", SECRET, namespace):
        where = f"the namespace {namespace}" if namespace else "all namespaces"
        raise RequestRefusedError(403, f"data connections are Secrets, and you may not list those in {where}")
    return context.render(
        "connections.html",
        connections=await connections_in(cluster, namespace),
        users=await cluster.cache.get(("users", namespace), 3, lambda: users_in(cluster, namespace)),
        may_create=not namespace or await cluster.may("create", SECRET, namespace),
        may_edit=not namespace or await cluster.may("patch", SECRET, namespace),
        may_delete=not namespace or await cluster.may("delete", SECRET, namespace),
    )


@routes.get("/connections/new")
async def ask(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    form = Form({"namespace": await context.form_namespace()})
    return context.render("connection_form.html", form=form, connection=None)


@routes.post("/connections/new")
async def create(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    form = await read_form(request)
    form.check_namespace()
    form.require("name", "bucket", *_KEY_FIELDS)
    for problem in check_label_name(form["name"], ()):
        form.mark("name", str(problem))
    _check(form)
    if not form.errors:
        try:
            await context.cluster.client.create(SECRET, _manifest(form), ConnectionSecret)
        except ApiError as error:
            form.mark_refusal(error)
    if form.errors:
        return context.render("connection_form.html", 422, form=form, connection=None)
    raise web.HTTPSeeOther(
        context.link("/connections", namespace=form["namespace"] if context.namespace else "")
    )


@routes.get(f"{_PATH}/edit")
async def ask_edit(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    connection = await _editable(context)
    place = {name: getattr(connection, name) for name in _PLACE_FIELDS}
    shown = {f"shown_{name}": value for name, value in place.items()}
    return await _edit_page(context, connection, Form(place | shown | {"uid": connection.uid}))


@routes.post(f"{_PATH}/edit")
async def save(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    cluster = context.cluster
    connection = await _editable(context)
    form = await read_form(request)
    if form["uid"] != connection.uid:
        raise RequestRefusedError(409, "that Secret is not the data connection that was shown; it is kept")
    # The endpoint is shown without its login, so a field that was not touched must not be written.
    changed = [name for name in _PLACE_FIELDS if form[name] != form[f"shown_{name}"]]
    changed += (name for name in _KEY_FIELDS if form[name])
    _check(form)
    form.errors = {name: error for name, error in form.errors.items() if name in changed}
    form.require("bucket")
    if changed and not form.errors:
        data = {FIELD_KEYS[name]: _encoded(form[name]) or None for name in changed}
        try:
            await cluster.client.request(
                "PATCH",
                path_of(SECRET, connection.namespace, connection.name),
                ConnectionSecret,
                body={"metadata": {"uid": connection.uid}, "data": data},
                params={"fieldManager": f"{FIELD_MANAGER}-user"},
                content_type="application/merge-patch+json",
            )
        except ApiError as error:
            if error.status in (0, 401):
                raise
            form.mark("", f"the cluster refuses this: {error}")
    if form.errors:
        return await _edit_page(context, connection, form)
    if changed:
        for model in (await users_in(cluster, connection.namespace)).of(connection):
            await if_allowed(retry_now(cluster.client, model, fails_to_fetch))
    raise web.HTTPSeeOther(context.link("/connections"))


async def _edit_page(context: PageContext, connection: Connection, form: Form) -> web.Response:
    models = (await users_in(context.cluster, connection.namespace)).of(connection)
    status = 422 if form.errors else 200
    return context.render("connection_form.html", status, form=form, connection=connection, models=models)


@routes.post(f"{_PATH}/delete")
async def delete(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    form = await read_form(request)
    path = _path_of_secret(request)
    if secret := await context.cluster.client.get(path, ConnectionSecret):
        if not _is_connection(secret) or form["uid"] != secret.metadata.uid:
            raise RequestRefusedError(
                409, "that Secret is not the data connection that was shown; it is kept"
            )
        await context.cluster.client.delete(path, secret.metadata.uid)
    raise web.HTTPSeeOther(context.link("/connections"))


async def _editable(context: PageContext) -> Connection:
    secret = await context.cluster.client.get(_path_of_secret(context.request), ConnectionSecret)
    if secret is None or not _is_connection(secret):
        raise RequestRefusedError(404, "there is no such data connection; it may have been deleted")
    return connection_of(secret)


def _path_of_secret(request: web.Request) -> str:
    return path_of(SECRET, request.match_info["namespace"], request.match_info["name"])


def _is_connection(secret: ConnectionSecret) -> bool:
    return LABELS.items() <= secret.metadata.labels.items()


def _check(form: Form) -> None:
    for name in FIELD_KEYS:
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
        "labels": LABELS,
        "annotations": {f"{ODH}connection-type": "s3"},
    }
    data = {key: _encoded(form[name]) for name, key in FIELD_KEYS.items() if form[name]}
    return {"apiVersion": SECRET.api_version, "kind": SECRET.kind, "metadata": metadata, "data": data}


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()
