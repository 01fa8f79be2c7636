"""The serving runtimes that a namespace can use."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from aiohttp import web

from slipway.api.kserve import INFERENCE_SERVICE, MAIN_CONTAINER, ODH
from slipway.kube.objects import RelatedObject
from slipway.serving.runtimes import ServingRuntime
from slipway.ui.hardware import DISPLAY_NAME
from slipway.ui.page_context import PageContext

routes = web.RouteTableDef()


class RuntimeOffer(NamedTuple):
    """A serving runtime as the list of runtimes and the form that deploys a model show it."""

    name: str
    namespace: str
    title: str
    # The versions of each model format.
    formats: dict[str, list[str]]
    protocols: list[str]
    accelerators: list[str]
    image: str
    # Why no model can use it. Empty if one can.
    unusable: str
    runs_locally: bool


@routes.get("/runtimes")
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    runtimes = await context.view.runtimes(context.namespace)
    may_deploy = not context.namespace or await context.view.may(
        "create", INFERENCE_SERVICE, context.namespace
    )
    offers = offers_of(runtimes.found)
    return context.render("runtimes.html", offers=offers, assumed=runtimes.assumed, may_deploy=may_deploy)


def offers_of(found: Iterable[RelatedObject]) -> list[RuntimeOffer]:
    """A namespace's own runtimes come first, as they do when the planner chooses one."""
    return sorted(map(_offer, found), key=lambda each: (not each.namespace, each.title.lower(), each.name))


def protocols_of(runtime: ServingRuntime) -> list[str]:
    """Return the protocols that a runtime speaks. Empty if it speaks HTTP, and does not say more."""
    if runtime.options.protocol_versions:
        return list(runtime.options.protocol_versions)
    ports = runtime.containers.get(MAIN_CONTAINER, {}).get("ports", ())
    over_grpc = runtime.source.metadata.annotations.get(f"{ODH}apiProtocol") == "gRPC" or any(
        port.get("name") == "h2c" for port in ports
    )
    return ["grpc"] if over_grpc else []


def _why_unusable(runtime: ServingRuntime) -> str:
    if runtime.options.disabled:
        return "Disabled"
    return "For ModelMesh" if runtime.options.multi_model else ""


def _offer(source: RelatedObject) -> RuntimeOffer:
    runtime = ServingRuntime(source)
    annotations = source.metadata.annotations
    options = runtime.options
    formats: dict[str, list[str]] = {}
    for model_format in options.supported_model_formats:
        versions = formats.setdefault(model_format.name, [])
        if model_format.version:
            versions.append(model_format.version)
    try:
        accelerators = msgspec.json.decode(
            annotations.get(f"{ODH}recommended-accelerators", ""), type=list[str]
        )
    except msgspec.DecodeError:
        accelerators = []
    return RuntimeOffer(
        runtime.name,
        source.metadata.namespace,
        annotations.get(DISPLAY_NAME) or runtime.name,
        formats,
        protocols_of(runtime),
        accelerators,
        runtime.containers.get(MAIN_CONTAINER, {}).get("image", ""),
        _why_unusable(runtime),
        runtime.runs_locally,
    )
