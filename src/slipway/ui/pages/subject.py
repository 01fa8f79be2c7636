"""The workload that a page's path names."""

from collections.abc import Iterable

from slipway.kube.objects import Workload
from slipway.registry.kinds import KINDS
from slipway.ui.access import RequestRefusedError
from slipway.ui.page_context import NAME, Form, PageContext


def _path(section: str, kinds: Iterable[str]) -> str:
    return f"/{{section:{section}}}/{{namespace:{NAME}}}/{{kind:{'|'.join(kinds)}}}/{{name:{NAME}}}"


PATH = _path("jobs|models", KINDS)
JOB_PATH = _path("jobs", [name for name, kind in KINDS.items() if not kind.long_running])
MODEL_PATH = _path("models", [name for name, kind in KINDS.items() if kind.long_running])


async def subject_of(context: PageContext) -> Workload:
    """Return the workload that the request's path names, or refuse the request."""
    kind, namespace, name = (context.request.match_info[key] for key in ("kind", "namespace", "name"))
    if workload := await context.backend.get(kind, namespace, name, context.request.query.get("run", "")):
        return workload
    raise RequestRefusedError(404, f"there is no {kind} {name} in {namespace}; it may have been deleted")


def require_same(workload: Workload, form: Form) -> None:
    """Refuse a form that was shown for an earlier workload of this name."""
    if form["uid"] != workload.metadata.uid:
        raise RequestRefusedError(
            409, f"another {workload.kind} has taken the name {workload.metadata.name}; nothing was changed"
        )


def page_of(context: PageContext, workload: Workload, more: str = "", **query: str) -> str:
    return context.link_to(workload.kind, workload.metadata.namespace, workload.metadata.name, more, **query)
