"""The form that deploys a model. It writes an InferenceService, and asks the planner about it."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web

from slipway.api.kserve import (
    CLUSTER_RUNTIME,
    INFERENCE_SERVICE,
    ODH,
    PROFILE_ANNOTATIONS,
    RUNTIME,
    STORAGE_CONTAINER,
)
from slipway.client.client import ApiError
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import Json, RelatedObject, Resource, Workload
from slipway.kube.rules import check_label_name
from slipway.manifests.writer import dump_yaml
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.serving.inference_service import InferenceService
from slipway.serving.runtimes import choose_runtime
from slipway.ui.cluster_view import FetchedLookup, if_allowed
from slipway.ui.page_context import PREFERENCES, Form, PageContext, read_form
from slipway.ui.pages.connections import Connection, connections_in
from slipway.ui.pages.runtimes import DISPLAY_NAME, RuntimeOffer, offers_of
from slipway.ui.pages.submit import checked

# The field to mark, by a step in a problem's path.
_FIELDS = {
    "runtime": "runtime",
    "modelFormat": "format",
    "storageUri": "location",
    "storage": "location",
    "resources": "hardware",
    "annotations": "hardware",
    "minReplicas": "replicas",
    "namespace": "namespace",
    "name": "name",
}
_LARGEST_NUMBER = 1000
# A bucket, host or claim must follow the scheme. The hub needs an owner too.
_URI = r"hf://[\w.-]+/[\w.-]\S*|file:///.+|(?!hf:)[a-z][a-z0-9+.-]*://[^/\s]+(/.*)?"

routes = web.RouteTableDef()


class Hardware(NamedTuple):
    """One entry of the form's list of hardware: a kind of accelerator, or a profile."""

    title: str
    group: str
    annotations: Mapping[str, str] = {}
    # An extended resource, of which the form asks how many.
    accelerator: str = ""


class Choices(NamedTuple):
    """What the form offers in one namespace, and what the planner needs to judge the result."""

    runtimes: Sequence[RuntimeOffer]
    connections: Sequence[Connection]
    hardware: Mapping[str, Hardware]
    observed: Observed

    def formats(self, runtime: str) -> list[str]:
        """Return the model formats of the runtime of that name, or of all runtimes if there is none."""
        named = self.runtime_named(runtime)
        offers = [named] if named else self.runtimes
        return sorted({name for offer in offers for name in offer.formats}, key=str.lower)

    def runtime_named(self, name: str) -> RuntimeOffer | None:
        return next((offer for offer in self.runtimes if offer.name == name), None)


@routes.get("/deploy")
async def ask(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    start = {"namespace": await context.form_namespace(), "runtime": request.query.get("runtime", "")}
    return await _answer(context, Form(start | {"replicas": "1", "count": "1", "intent": "preview"}))


@routes.post("/deploy")
async def deploy(request: web.Request) -> web.Response:
    return await _answer(await PageContext.of(request), await read_form(request))


async def _answer(context: PageContext, form: Form) -> web.Response:
    previewing = form["intent"] == "preview"
    misnamed = any(check_label_name(form["namespace"], ()))
    namespace = await context.form_namespace() if misnamed else form["namespace"]
    choices = await context.cluster.cache.get(("choices", namespace), 1, lambda: _choices(context, namespace))
    formats = choices.formats(form["runtime"])
    if previewing and choices.runtime_named(form["runtime"]) and form["format"] not in formats:
        form.values["format"] = next(iter(formats), "")
    _check_fields(form, choices)
    manifest = _manifest(form, choices)
    text = dump_yaml([manifest])
    runtime, warnings = _ask_planner(form, text, choices.observed)
    if not previewing and not form.errors:
        try:
            await context.cluster.client.create(INFERENCE_SERVICE, manifest, Workload)
            raise web.HTTPSeeOther(context.link_to(INFERENCE_SERVICE.kind, form["namespace"], form["name"]))
        except ApiError as error:
            form.mark_refusal(error)
    if previewing:
        # A preview shows no error for a field that is still empty.
        form.errors = {name: error for name, error in form.errors.items() if form[name]}
    chosen = choices.runtime_named(form["runtime"] or runtime)
    return context.render(
        "deploy.html",
        200 if previewing else 422,
        form=form,
        choices=choices,
        formats=formats,
        chosen=chosen,
        hardware=choices.hardware.get(form["hardware"]),
        mismatch=_mismatch(chosen, form["hardware"], choices) if chosen else "",
        yaml=text,
        warnings=warnings,
    )


async def _choices(context: PageContext, namespace: str) -> Choices:
    cluster = context.cluster
    shared = context.request.app[PREFERENCES].profile_namespace
    places = [(kind, place) for kind in PROFILE_ANNOTATIONS for place in dict.fromkeys([namespace, shared])]
    places.append((STORAGE_CONTAINER, ""))
    runtimes, connections, found = await asyncio.gather(
        cluster.runtimes(namespace),
        if_allowed(connections_in(cluster, namespace)),
        asyncio.gather(*(if_allowed(cluster.list_all(kind, place, RelatedObject)) for kind, place in places)),
    )
    objects = {RUNTIME: list(runtimes.found), CLUSTER_RUNTIME: list(runtimes.found)}
    for (kind, _), listed in zip(places, found, strict=True):
        objects.setdefault(kind, []).extend(listed or ())
    offers = [offer for offer in offers_of(runtimes.found) if not offer.unusable]
    hardware = _hardware_choices(offers, objects)
    # Open Data Hub gives the same labels to connections that hold a URI or a registry, and no bucket.
    buckets = [connection for connection in connections or () if connection.bucket]
    settings = Settings(profile_namespace=shared)
    lookup = FetchedLookup((), namespace, settings, objects=objects)
    return Choices(offers, buckets, hardware, Observed(datetime.now(UTC), lookup, settings=settings))


def _hardware_choices(
    offers: Sequence[RuntimeOffer], objects: Mapping[Resource, Sequence[RelatedObject]]
) -> dict[str, Hardware]:
    """Return the accelerators that some runtime recommends and the enabled profiles, by their form values."""
    accelerators = sorted({name for offer in offers for name in offer.accelerators}, reverse=True)
    hardware = {name: Hardware(name, "Accelerators", accelerator=name) for name in accelerators}
    for kind, (name_key, namespace_key) in PROFILE_ANNOTATIONS.items():
        for profile in objects[kind]:
            if not profile.spec.get("enabled", True):
                continue
            metadata = profile.metadata
            title = profile.spec.get("displayName") or metadata.annotations.get(f"{ODH}display-name")
            hardware[f"{kind.kind}/{metadata.namespace}/{metadata.name}"] = Hardware(
                title=str(title or metadata.annotations.get(DISPLAY_NAME) or metadata.name),
                group=f"{kind.kind.removesuffix('Profile')} profiles",
                annotations={name_key: metadata.name, namespace_key: metadata.namespace},
            )
    return hardware


def _check_fields(form: Form, choices: Choices) -> None:
    form.check_namespace()
    form.require("name", "format")
    if not form["connection"]:
        form.require("location")
        if not re.fullmatch(_URI, form["location"]):
            form.mark("location", "write a URI, such as hf://OWNER/MODEL, or choose a data connection")
    elif form["connection"] not in [each.name for each in choices.connections]:
        form.mark("connection", f"there is no such data connection in {form['namespace']}")
    elif "://" in form["location"]:
        form.mark("location", "write the path within the connection's bucket, such as models/gpt2")
    hardware = choices.hardware.get(form["hardware"])
    if form["hardware"] and not hardware:
        form.mark("hardware", "this is no longer on offer; choose again")
    number_fields = ["replicas"]
    if hardware and hardware.accelerator:
        number_fields.append("count")
    for name in number_fields:
        if _number(form[name]) is None:
            form.mark(name, f"write a whole number from 1 to {_LARGEST_NUMBER}")


def _mismatch(runtime: RuntimeOffer, choice: str, choices: Choices) -> str:
    """Return a warning if the chosen hardware is not what the runtime recommends."""
    hardware = choices.hardware.get(choice)
    if hardware is None:
        recommended = " or ".join(runtime.accelerators)
        return (
            f"{runtime.name} recommends {recommended}, and would get no accelerator." if recommended else ""
        )
    if not hardware.accelerator or hardware.accelerator in runtime.accelerators:
        return ""
    suited = [
        each.name
        for each in choices.runtimes
        if hardware.accelerator in each.accelerators and each.formats.keys() & runtime.formats
    ]
    advice = f" These do: {', '.join(suited)}." if suited else ""
    return f"{runtime.name} does not recommend {hardware.accelerator}.{advice}"


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _LARGEST_NUMBER else None


def _manifest(form: Form, choices: Choices) -> Json:
    metadata: Json = {"name": form["name"], "namespace": form["namespace"]}
    # With this label, Open Data Hub's dashboard lists it too.
    metadata["labels"] = {f"{ODH}dashboard": "true"}
    model: Json = {"modelFormat": {"name": form["format"]}}
    if form["runtime"]:
        model["runtime"] = form["runtime"]
    if form["connection"]:
        model["storage"] = {"key": form["connection"], "path": form["location"].strip("/")}
    else:
        model["storageUri"] = form["location"]
    hardware = choices.hardware.get(form["hardware"])
    if hardware and hardware.accelerator:
        # Kubernetes takes the request from the limit.
        model["resources"] = {"limits": {hardware.accelerator: _number(form["count"]) or 1}}
    elif hardware:
        metadata["annotations"] = dict(hardware.annotations)
    return {
        "apiVersion": INFERENCE_SERVICE.api_version,
        "kind": INFERENCE_SERVICE.kind,
        "metadata": metadata,
        "spec": {"predictor": {"minReplicas": _number(form["replicas"]) or 1, "model": model}},
    }


def _ask_planner(form: Form, text: str, observed: Observed) -> tuple[str, list[Problem]]:
    """Mark what the checker or the planner would refuse. Return the runtime to be used, and warnings."""
    bundle = checked(text)
    findings = bundle.findings + (bundle.check_references(observed) if form["format"] else [])
    warnings = [finding.problem for finding in findings if finding.problem.warning]
    errors = [finding.problem for finding in findings if not finding.problem.warning]
    for problem in errors:
        name = next((_FIELDS[step] for step in _FIELDS if step in problem.path), "")
        form.mark(name, f"{problem.cause}; {problem.remedy}")
    if not bundle.workloads:
        return "", warnings
    _, workload = bundle.workloads[0]
    return _runtime_for(InferenceService.read(workload), observed), warnings


def _runtime_for(service: InferenceService, observed: Observed) -> str:
    """Return the name of the runtime that the planner would choose. Empty if there is none."""
    if service.served:
        with suppress(BlockedError):
            return choose_runtime(service.served, service.namespace, observed).name
    return ""
