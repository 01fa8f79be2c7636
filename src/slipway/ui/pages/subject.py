"""The workload that a page's path names."""

from slipway.kube.objects import Workload
from slipway.registry.kinds import KINDS
from slipway.ui.access import RequestRefusedError
from slipway.ui.page_context import NAME, PageContext

PATH = f"/{{section:jobs|models}}/{{namespace:{NAME}}}/{{kind:{'|'.join(KINDS)}}}/{{name:{NAME}}}"


async def subject_of(visit: PageContext) -> Workload:
    kind, namespace, name = (visit.request.match_info[key] for key in ("kind", "namespace", "name"))
    if workload := await visit.backend.find(kind, namespace, name, visit.request.query.get("run", "")):
        return workload
    raise RequestRefusedError(404, f"there is no {kind} {name} in {namespace}; it may have been deleted")
