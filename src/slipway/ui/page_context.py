"""One request: who asks, about which namespace, and how the answer is rendered."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from aiohttp import web
from yarl import URL

from slipway import __version__
from slipway.backends.base import Backend
from slipway.backends.explanation import explain
from slipway.backends.states import message_repeats_state
from slipway.client.client import ApiError
from slipway.errors import format_path
from slipway.kube.durations import duration
from slipway.kube.rules import check_label_name
from slipway.output.age import age
from slipway.registry.kinds import KINDS
from slipway.ui.access import CALLERS, RequestRefusedError, passed_token
from slipway.ui.cluster_view import ClusterView
from slipway.ui.feed import plain
from slipway.ui.view import View

# The pattern for an object's name in a route. It matches neither `..` nor a slash.
NAME = "[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?"
STATIC_FOLDER = Path(__file__).with_name("static")
# Named by its contents, so that a browser may keep it for good.
_contents = b"".join(file.read_bytes() for file in sorted(STATIC_FOLDER.iterdir()))
STATIC_PATH = f"/static/{hashlib.sha256(_contents).hexdigest()[:12]}"
_TONES = {
    "good": ("Succeeded", "Complete", "Ready", "Available"),
    "busy": ("Running", "Waking"),
    "bad": ("Failed", "Unreadable", "Missing"),
    "wary": ("Restarting", "NotReady", "InProgress", "Pending", "Interrupted", "Incomplete"),
}


@dataclass(frozen=True)
class Preferences:
    """What the flags of `slipway ui` say about namespaces."""

    # From -n.
    namespace: str = ""
    profile_namespace: str = ""

    async def starting_namespace(self, view: View) -> str:
        """Return the namespace to show until the user chooses one. Empty stands for all."""
        if self.namespace:
            return self.namespace
        return "" if await view.sees_all_namespaces() else await view.default_namespace()


PREFERENCES = web.AppKey("preferences", Preferences)
VIEW = web.RequestKey[View]("view")


def _sentence(text: object) -> str:
    """Add a capital and a full stop. Not for a message that starts with a name, which must stay as it is."""
    words = str(text)
    return f"{words[:1].upper()}{words[1:]}{'' if words.endswith(('.', '?')) else '.'}"


def _latency(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("slipway.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "version": __version__,
    "static": STATIC_PATH,
    "explain": explain,
    "message_repeats_state": message_repeats_state,
}
_templates.filters |= {
    "age": age,
    "duration": duration,
    "latency": _latency,
    "path": format_path,
    "plain": plain,
    "sentence": _sentence,
    "tone": lambda state: next((tone for tone, states in _TONES.items() if state in states), "calm"),
}


def render(template: str, status: int = 200, **values: Any) -> web.Response:
    text = _templates.get_template(template).render(values)
    # A query or a form may hold bytes that are no UTF-8.
    body = text.encode(errors="replace")
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


@dataclass
class Form:
    """What was typed, and what is wrong with it, by field. The empty name stands for the form as a whole."""

    values: dict[str, str]
    errors: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    def mark(self, name: str, error: str) -> None:
        """Record an error in a field. Only a field's first error is shown."""
        self.errors.setdefault(name, error)

    def mark_refusal(self, error: ApiError) -> None:
        """Mark the field that made the API server refuse the object that the form was to create."""
        if error.status == 409:
            self.mark("name", f"this name is taken in {self['namespace']}; choose another")
        elif error.status == 404 and error.details.get("kind") == "namespaces":
            self.mark("namespace", "there is no such namespace")
        elif error.status in (0, 401):
            raise error
        else:
            self.mark("", f"the cluster refuses this: {error}")

    def require(self, *names: str) -> None:
        for name in names:
            if not self[name]:
                self.mark(name, "this is required")

    def check_namespace(self) -> None:
        self.require("namespace")
        for problem in check_label_name(self["namespace"], ()):
            self.mark("namespace", str(problem))


async def read_form(request: web.Request, verbatim: Sequence[str] = ()) -> Form:
    """Read a posted form. Spaces around each value are dropped, except in the `verbatim` fields."""
    try:
        posted = await request.post()
    except (ValueError, LookupError):
        raise RequestRefusedError(400, "the form cannot be read") from None
    texts = {name: value for name, value in posted.items() if isinstance(value, str)}
    return Form({name: text if name in verbatim else text.strip() for name, text in texts.items()})


@dataclass(frozen=True)
class PageContext:
    """What every page needs to know about a request: who asks, and about which namespace.

    Templates get it as `context`.
    """

    request: web.Request
    view: View
    user: str = ""
    # Empty for all.
    namespace: str = ""
    namespaces: Sequence[str] = ()
    may_see_all: bool = False

    @classmethod
    async def of(cls, request: web.Request) -> "PageContext":
        view = request[VIEW]
        user = await view.user()
        may_see_all = await view.sees_all_namespaces()
        starting_namespace = await request.app[PREFERENCES].starting_namespace(view)
        namespace = request.query.get("namespace", starting_namespace).strip()
        problems = list(check_label_name(namespace, ())) if namespace else []
        if problems:
            raise RequestRefusedError(400, f"the namespace {problems[0]}")
        return cls(request, view, user, namespace, await view.namespaces(), may_see_all)

    @property
    def local(self) -> bool:
        return self.view.cluster is None

    @property
    def backend(self) -> Backend:
        return self.view.backend

    @property
    def shared(self) -> bool:
        return CALLERS in self.request.app

    @property
    def signed_in(self) -> bool:
        return self.shared and not passed_token(self.request)

    @property
    def cluster(self) -> ClusterView:
        """The view, for a page that only a cluster has. For a folder, this refuses the request."""
        if self.view.cluster is None:
            raise RequestRefusedError(
                404, "this needs a cluster, and `slipway ui --local` shows a folder's runs"
            )
        return self.view.cluster

    async def form_namespace(self) -> str:
        """The namespace that a form starts with."""
        return self.namespace or await self.cluster.default_namespace()

    def link(self, path: str, **query: str | int) -> str:
        """Return the address of another page, keeping the namespace that the user chose."""
        chosen = {"namespace": self.request.query["namespace"]} if "namespace" in self.request.query else {}
        return str(URL(path).with_query(chosen | {key: str(value) for key, value in query.items() if value}))

    def link_to(self, kind: str, namespace: str, name: str, more: str = "", **query: str) -> str:
        section = "models" if KINDS[kind].long_running else "jobs"
        return self.link(f"/{section}/{namespace}/{kind}/{name}{more}", **query)

    def render(self, template: str, status: int = 200, **values: Any) -> web.Response:
        return render(template, status, context=self, **values)
