"""The downward API: what a pod may ask about itself."""

import json
import math
import os
import re
import socket

from slipway.errors import FieldPath, Problem, quoted, suggest
from slipway.kube.objects import Json
from slipway.kube.quantities import parse_quantity
from slipway.local.host import PodContext
from slipway.local.ports import LOOPBACK

_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")


def resolve(context: PodContext, source: Json, container: Json, path: FieldPath) -> str | None:
    """The value of a `fieldRef` or a `resourceFieldRef`. If it has none, a problem is recorded."""
    if "fieldRef" in source:
        return _field(context, source["fieldRef"]["fieldPath"], (*path, "fieldRef", "fieldPath"))
    if "resourceFieldRef" in source:
        return _resource(context, source["resourceFieldRef"], container)
    context.problems.append(
        Problem(path, "this source cannot be read without a cluster", "give a plain value")
    )
    return None


def _field(context: PodContext, name: str, path: FieldPath) -> str | None:
    metadata = context.metadata
    if entry := _ENTRY.fullmatch(name):
        return str(metadata.get(entry[1], {}).get(entry[2], ""))
    fields = {f"metadata.{key}": str(metadata.get(key, "")) for key in ("name", "namespace", "uid")}
    for group in ("labels", "annotations"):
        entries = sorted(metadata.get(group, {}).items())
        fields[f"metadata.{group}"] = "\n".join(f"{key}={json.dumps(value)}" for key, value in entries)
    fields |= dict.fromkeys(("status.podIP", "status.podIPs"), context.address)
    fields |= dict.fromkeys(("status.hostIP", "status.hostIPs"), LOOPBACK)
    fields["spec.nodeName"] = socket.gethostname()
    fields["spec.serviceAccountName"] = context.spec.get("serviceAccountName") or "default"
    if name not in fields:
        context.problems.append(Problem(path, f"a pod cannot read {quoted(name)}", suggest(name, fields)))
    return fields.get(name)


def _resource(context: PodContext, reference: Json, container: Json) -> str:
    named = (other for other in context.spec["containers"] if other["name"] == reference.get("containerName"))
    resources = next(named, container).get("resources", {})
    group, _, name = reference["resource"].partition(".")
    # As on a node: a request defaults to its limit, and a limit to what the machine has.
    amounts = resources.get("limits", {}) | resources.get(group, {})
    if group == "limits":
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        amounts = {"cpu": context.host.cores, "memory": memory} | amounts
    divisor = parse_quantity(reference.get("divisor", 1)) or 1
    return str(math.ceil(parse_quantity(amounts.get(name, 0)) / divisor))
