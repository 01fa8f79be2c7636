"""The checks that any one object gets, whatever its kind, and how the API server would store it."""

import random
import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from slipway.errors import Problem, closest, quoted
from slipway.kube.objects import Json, Workload, whole_seconds
from slipway.kube.rules import check_label_name, check_metadata
from slipway.kube.schema import Schema, kubernetes_schema
from slipway.planning.kind import Definition
from slipway.registry.kinds import DEFINITIONS

# The API server's own alphabet and lengths for `generateName`.
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5
_MAX_PREFIX_LENGTH = 58
_DATA_KEY = re.compile(r"(?!\.\.|\.$)[-.\w]{1,253}", re.ASCII)


def part_to_validate(manifest: Json, kind: Definition | None) -> Json:
    if kind:
        # An exported object carries the status of its last run.
        return {key: value for key, value in manifest.items() if key != "status"}
    if _is_data(manifest):
        return manifest
    return {key: manifest[key] for key in manifest.keys() & {"metadata"}}


def schema_for(manifest: Json, kind: Definition | None) -> Schema:
    if kind:
        return kind.schema()
    if _is_data(manifest):
        return kubernetes_schema(manifest["kind"]) | {"required": ["metadata"]}
    return {
        "type": "object",
        "properties": {"metadata": kubernetes_schema("ObjectMeta")},
        "required": ["metadata"],
    }


def _is_data(manifest: Json) -> bool:
    """Whether it is a ConfigMap or a Secret, which we read ourselves when there is no cluster."""
    return manifest["apiVersion"] == "v1" and manifest["kind"] in ("ConfigMap", "Secret")


def check_identity(metadata: Json, namespace: str | None) -> Iterator[Problem]:
    if not metadata.get("name") and not metadata.get("generateName"):
        yield Problem(
            ("metadata", "name"), "is required", "add `name`, or `generateName` for a fresh one each time"
        )
    if written := metadata.get("namespace"):
        yield from check_label_name(written, ("metadata", "namespace"))
        if namespace and written != namespace:
            yield Problem(
                ("metadata", "namespace"), f"is {quoted(written)}, but -n says {namespace!r}", "remove one"
            )
    yield from check_metadata(metadata, ("metadata",))


def check_foreign(manifest: Json, checked: Json) -> Iterator[Problem]:
    """Check an object of a kind that is not ours, above all for being one of ours that is misspelt."""
    api_version = manifest["apiVersion"]
    name = manifest["kind"]
    # Argo CD has an Application too.
    ours = {
        kind
        for kind, definition in DEFINITIONS.items()
        if kind != "Application" or api_version.startswith(definition.resource.group)
    }
    meant = closest(name, ours, cutoff=0.85)
    if meant and meant == name:
        expected = DEFINITIONS[name].resource.api_version
        yield Problem(
            ("apiVersion",),
            f"Slipway runs {name} as {expected}, not {quoted(api_version)}",
            f"write {expected}",
        )
    elif meant and DEFINITIONS[meant].resource.is_named_by(api_version):
        yield Problem(("kind",), f"there is no kind {quoted(name)}", f"did you mean {meant!r}?")
    for group in ("data", "binaryData", "stringData"):
        for key in checked.get(group, ()):
            if not _DATA_KEY.fullmatch(key):
                yield Problem(
                    (group, key), "is not a valid key", "use letters, digits, dashes, dots and underscores"
                )


def as_stored(manifest: Json, namespace: str) -> Workload:
    """The object as the API server would store it."""
    written = manifest.get("metadata", {})
    suffix = "".join(random.choices(_SUFFIX_LETTERS, k=_SUFFIX_LENGTH))
    metadata = {key: written[key] for key in written.keys() & {"labels", "annotations"}} | {
        "name": written.get("name") or written.get("generateName", "x")[:_MAX_PREFIX_LENGTH] + suffix,
        "namespace": written.get("namespace") or namespace,
        "uid": str(uuid.uuid4()),
        "generation": 1,
        "creationTimestamp": whole_seconds(datetime.now(UTC)),
    }
    return msgspec.convert(manifest | {"metadata": metadata}, Workload)


def point_at_generate_name(problem: Problem, metadata: Json) -> Problem:
    if problem.path == ("metadata", "name") and not metadata.get("name") and metadata.get("generateName"):
        return Problem(("metadata", "generateName"), problem.cause, problem.remedy)
    return problem
