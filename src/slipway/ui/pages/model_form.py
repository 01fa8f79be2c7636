"""The form that deploys and edits a model: what it offers, and what the planner says of the result."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from slipway.api.kserve import CLUSTER_RUNTIME, PROFILE_ANNOTATIONS, RUNTIME, STORAGE_CONTAINER
from slipway.errors import BlockedError, Problem
from slipway.kube.objects import Json, RelatedObject
from slipway.manifests.writer import dump_yaml
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.serving.inference_service import InferenceService
from slipway.serving.runtimes import choose_runtime
from slipway.submission.callers import AUTH_ANNOTATION
from slipway.ui.cluster_view import FetchedLookup, if_allowed
from slipway.ui.connections import Connection, connections_in
from slipway.ui.hardware import Hardware, hardware_choices, with_current
from slipway.ui.model_fields import LARGEST_NUMBER, changed_fields, edited, number, values_of
from slipway.ui.page_context import PREFERENCES, Form, PageContext
from slipway.ui.pages.runtimes import RuntimeOffer, offers_of
from slipway.ui.pages.submit import checked

# The field to mark, by a step in a problem's path.
_FIELDS = {
    "runtime": "runtime",
    "modelFormat": "format",
    "storageUri": "location",
    "storage": "location",
    "resources": "hardware",
    AUTH_ANNOTATION: "auth",
    "annotations": "hardware",
    "minReplicas": "replicas",
    "maxReplicas": "most",
    "canaryTrafficPercent": "canary",
    "namespace": "namespace",
    "name": "name",
}
# A bucket, host or claim must follow the scheme. The hub needs an owner too.
_URI = r"hf://[\w.-]+/[\w.-]\S*|file:///.+|(?!hf:)[a-z][a-z0-9+.-]*://[^/\s]+(/.*)?"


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


class FilledForm(NamedTuple):
    """The manifest that a form's fields stand for, and what its template shows beside them."""

    manifest: Json
    shown: dict[str, Any]


async def fill(context: PageContext, form: Form, start: Json, namespace: str, *, is_new: bool) -> FilledForm:
    """Apply the form to the manifest that it started from, and mark the fields that are wrong."""
    choices = await context.cluster.cache.get(("choices", namespace), 1, lambda: _choices(context, namespace))
    before = values_of(start)
    choices = choices._replace(hardware=with_current(choices.hardware, before.get("hardware", "")))
    formats = choices.formats(form["runtime"])
    has_new_runtime = form["runtime"] != before.get("runtime") and choices.runtime_named(form["runtime"])
    if form["intent"] == "preview" and has_new_runtime and form["format"] not in formats:
        form.values["format"] = next(iter(formats), "")
    # What was there is the cluster's to judge. It may be written in a way that the form would not offer.
    _check_fields(form, choices, set(before) if is_new else changed_fields(start, form.values))
    manifest = edited(start, form.values, choices.hardware)
    text = dump_yaml([manifest])
    has_format = bool(form["format"]) or "format" not in before
    runtime, problems = _ask_planner(text, choices.observed, references=has_format)
    known = [] if is_new else _ask_planner(dump_yaml([start]), choices.observed, references=True)[1]
    # A fault that was there already must not keep another from being mended.
    warnings = [problem for problem in problems if problem.warning or problem in known]
    for problem in problems:
        if problem not in warnings:
            form.mark(_field_of(problem, form, before, is_new=is_new), f"{problem.cause}; {problem.remedy}")
    chosen = choices.runtime_named(form["runtime"] or runtime)
    shown = {
        "form": form,
        "fields": before.keys(),
        "choices": choices,
        "formats": formats,
        "chosen": chosen,
        "hardware": choices.hardware.get(form["hardware"]),
        "mismatch": _mismatch(chosen, form["hardware"], choices) if chosen else "",
        "yaml": text,
        "warnings": warnings,
    }
    return FilledForm(manifest, shown)


def _field_of(problem: Problem, form: Form, fields: Mapping[str, str], *, is_new: bool) -> str:
    """The field at fault, if it is on the page, or else the form as a whole."""
    name = next((_FIELDS[step] for step in _FIELDS if step in problem.path), "")
    if name == "replicas" and form["sleeps"]:
        return "sleeps"
    return name if is_new or name in fields else ""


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
    hardware = hardware_choices({name for offer in offers for name in offer.accelerators}, objects)
    # Open Data Hub gives the same labels to connections that hold a URI or a registry, and no bucket.
    buckets = [connection for connection in connections or () if connection.bucket]
    settings = Settings(profile_namespace=shared)
    lookup = FetchedLookup((), namespace, settings, objects=objects)
    return Choices(offers, buckets, hardware, Observed(datetime.now(UTC), lookup, settings=settings))


def _check_fields(form: Form, choices: Choices, changed: set[str]) -> None:
    if "format" in changed:
        form.require("format")
    if changed & {"connection", "location"}:
        _check_source(form, choices, changed)
    hardware = choices.hardware.get(form["hardware"])
    if form["hardware"] and not hardware:
        form.mark("hardware", "this is no longer on offer; choose again")
    counts = [] if form["sleeps"] else ["replicas"]
    if form["most"]:
        counts.append("most")
    if hardware and hardware.accelerator:
        counts.append("count")
    for name in counts:
        if name in changed and number(form[name]) is None:
            form.mark(name, f"write a whole number from 1 to {LARGEST_NUMBER}")
    if "canary" in changed and form["canary"] and number(form["canary"], 0, 100) is None:
        form.mark("canary", "write a whole number from 0 to 100, or leave it empty")


def _check_source(form: Form, choices: Choices, changed: set[str]) -> None:
    if not form["connection"]:
        form.require("location")
        if not re.fullmatch(_URI, form["location"]):
            form.mark("location", "write a URI, such as hf://OWNER/MODEL, or choose a data connection")
    elif "connection" in changed and form["connection"] not in [each.name for each in choices.connections]:
        form.mark("connection", f"there is no such data connection in {form['namespace']}")
    elif "://" in form["location"]:
        form.mark("location", "write the path within the connection's bucket, such as models/gpt2")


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


def _ask_planner(text: str, observed: Observed, *, references: bool) -> tuple[str, list[Problem]]:
    """Return the runtime to be used, and what the checker or the planner would refuse or warn of."""
    bundle = checked(text)
    findings = bundle.findings + (bundle.check_references(observed) if references else [])
    problems = [finding.problem for finding in findings]
    if not bundle.workloads:
        return "", problems
    _, workload = bundle.workloads[0]
    return _runtime_for(InferenceService.read(workload), observed), problems


def _runtime_for(service: InferenceService, observed: Observed) -> str:
    """Return the name of the runtime that the planner would choose. Empty if there is none."""
    if service.served:
        with suppress(BlockedError):
            return choose_runtime(service.served, service.namespace, observed).name
    return ""
