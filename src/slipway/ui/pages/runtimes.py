"""The serving runtimes that a namespace can use."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from aiohttp import web

from slipway.api.kserve import INFERENCE_SERVICE, MAIN_CONTAINER, ODH
from slipway.kube.objects import RelatedObject
from slipway.serving.runtimes import ServingRuntime
from slipway.ui.page_context import PageContext

DISPLAY_NAME = "openshift.io/display-name"

routes = web.RouteTableDef()


class Offer(NamedTuple):
    name: str
    namespace: str
    title: str
    # Each with its versions.
    formats: dict[str, list[str]]
    protocols: list[str]
    accelerators: list[str]
    image: str
    # Why no model can use it.
    unusable: str
    runs_locally: bool


@routes.get("/runtimes")
async def show(request: web.Request) -> web.Response:
    visit = await PageContext.of(request)
    runtimes = await visit.backend.runtimes(visit.namespace)
    may_deploy = not visit.namespace or await visit.backend.may("create", INFERENCE_SERVICE, visit.namespace)
    offers = offers_of(runtimes.found)
    return visit.render("runtimes.html", offers=offers, assumed=runtimes.assumed, may_deploy=may_deploy)


def offers_of(found: Iterable[RelatedObject]) -> list[Offer]:
    """A namespace's own come first, as they do when one is chosen."""
    return sorted(map(_offer, found), key=lambda each: (not each.namespace, each.title.lower(), each.name))


def protocols_of(runtime: ServingRuntime) -> list[str]:
    """Empty for one that speaks HTTP, and does not say more."""
    ports = runtime.containers.get(MAIN_CONTAINER, {}).get("ports", ())
    over_grpc = runtime.source.metadata.annotations.get(f"{ODH}apiProtocol") == "gRPC" or any(
        port.get("name") == "h2c" for port in ports
    )
    return list(runtime.options.protocol_versions) or ["grpc"] * over_grpc


def _offer(source: RelatedObject) -> Offer:
    runtime = ServingRuntime(source)
    annotations = source.metadata.annotations
    options = runtime.options
    formats: dict[str, list[str]] = {}
    for each in options.supported_model_formats:
        formats.setdefault(each.name, []).extend(filter(None, [each.version]))
    try:
        accelerators = msgspec.json.decode(
            annotations.get(f"{ODH}recommended-accelerators", ""), type=list[str]
        )
    except msgspec.DecodeError:
        accelerators = []
    return Offer(
        runtime.name,
        source.metadata.namespace,
        annotations.get(DISPLAY_NAME) or runtime.name,
        formats,
        protocols_of(runtime),
        accelerators,
        runtime.containers.get(MAIN_CONTAINER, {}).get("image", ""),
        "Disabled" if options.disabled else "For ModelMesh" if options.multi_model else "",
        runtime.runs_locally,
    )
