"""The workload that a page's path names."""

from slipway.kube.objects import Workload
from slipway.registry.kinds import KINDS
from slipway.ui.access import RequestRefusedError
from slipway.ui.page_context import NAME, PageContext

PATH = f"/{{section:jobs|models}}/{{namespace:{NAME}}}/{{kind:{'|'.join(KINDS)}}}/{{name:{NAME}}}"


async def subject_of(context: PageContext) -> Workload:
    """Return the workload that the request's path names, or refuse the request."""
    kind, namespace, name = (context.request.match_info[key] for key in ("kind", "namespace", "name"))
    if workload := await context.backend.get(kind, namespace, name, context.request.query.get("run", "")):
        return workload
    raise RequestRefusedError(404, f"there is no {kind} {name} in {namespace}; it may have been deleted")
