"""Checks a value against a schema."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any

import msgspec

from slipway.errors import MAX_PROBLEMS, FieldPath, Problem, quoted, suggest
from slipway.kube.objects import Json
from slipway.kube.quantities import QUANTITY
from slipway.kube.schema import NEWEST_KUBERNETES, Schema
from slipway.kube.unknown_fields import Ancestry, advise, may_be_newer_choice, may_be_newer_field

# The reason of a problem with the type of a value.
WRONG_TYPE = "WrongType"
_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}
_QUANTITY_REMEDY = "write it like 2, 0.5, 500m or 4Gi"
_FOUND = {
    dict: "a mapping",
    list: "a list",
    str: "text",
    int: "a number",
    float: "a number",
    bool: "a boolean",
}


@dataclass
class Validated:
    """The outcome of checking one value against a schema."""

    # The value without its faulty parts, so that further rules can trust its types.
    value: Json = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # About what is kept in `value` though the schema lacks it, since a newer Kubernetes may not.
    warnings: list[Problem] = field(default_factory=list)
    # Fields that look absent only because of a problem that is already reported.
    excused: set[FieldPath] = field(default_factory=set)

    def explains(self, problem: Problem) -> bool:
        return any(problem.path[:length] in self.excused for length in range(1, len(problem.path) + 1))


def validate(value: Json, schema: Schema) -> Validated:
    """Check `value`, and also return it without its faulty parts."""
    result = Validated()
    result.value = _visit(value, schema, (), (), result)
    return result


def _visit(value: Any, schema: Schema, path: FieldPath, ancestry: Ancestry, result: Validated) -> Any:
    """Return `value` pruned, or None if it is faulty itself."""
    if len(result.problems) > MAX_PROBLEMS:
        result.excused.add(path)
        return None
    if _is_newer_choice(value, schema):
        _pass_on(path, f"{quoted(value)} is no choice", suggest(value, schema["enum"]), result)
        return value
    type_fault = _type_fault(value, schema)
    if fault := type_fault or _value_fault(value, schema):
        problem = Problem(path, *fault)
        result.problems.append(replace(problem, reason=WRONG_TYPE) if type_fault else problem)
        result.excused.add(path)
        return None
    if isinstance(value, list):
        items = [_visit(item, schema["items"], (*path, i), ancestry, result) for i, item in enumerate(value)]
        # A faulty mapping keeps its place, since later problems name their items by index.
        keeps_place = schema["items"].get("type") == "object"
        return [{} if item is None else item for item in items if item is not None or keeps_place]
    if isinstance(value, dict) and ("properties" in schema or "additionalProperties" in schema):
        return _visit_mapping(value, schema, path, (*ancestry, (path, schema)), result)
    return value


def _visit_mapping(
    value: Json, schema: Schema, path: FieldPath, ancestry: Ancestry, result: Validated
) -> Json:
    pruned = {}
    for key, item in value.items():
        if len(result.problems) > MAX_PROBLEMS:
            result.excused.add((*path, key))
        elif inner := schema.get("properties", {}).get(key) or schema.get("additionalProperties"):
            if (kept := _visit(item, inner, (*path, key), ancestry, result)) is not None:
                pruned[key] = kept
        elif schema.get("extensible"):
            pruned[key] = item
        elif len(result.warnings) < MAX_PROBLEMS and may_be_newer_field(key, ancestry):
            pruned[key] = item
            _pass_on((*path, key), "is no field", advise(key, ancestry).remedy, result)
        else:
            remedy, meant = advise(key, ancestry)
            result.problems.append(Problem((*path, key), "unknown field", remedy))
            if meant:
                # A move also explains the absent mappings on the way down to the right place.
                result.excused.add(meant)
                if meant[: len(path)] == path and meant[len(path)] not in value:
                    result.excused.add(meant[: len(path) + 1])
    for key in schema.get("required", ()):
        if key not in value and (*path, key) not in result.excused:
            result.problems.append(Problem((*path, key), "is required", f"add `{key}`"))
            result.excused.add((*path, key))
    return pruned


def _is_newer_choice(value: Any, schema: Schema) -> bool:
    # Kubernetes's own types have no descriptions here. Our own choices are all that there are.
    if "enum" not in schema or "description" in schema or not isinstance(value, str):
        return False
    return value not in schema["enum"] and may_be_newer_choice(value, schema["enum"])


def _pass_on(path: FieldPath, unknown: str, remedy: str, result: Validated) -> None:
    """Warn of something that only a newer Kubernetes may know. It stays in the value."""
    cause = f"{unknown} in Kubernetes {NEWEST_KUBERNETES}, so only a newer cluster could make the pod"
    result.warnings.append(Problem(path, cause, remedy, warning=True))


def check_unpruned(value: Any, schema: Schema, path: FieldPath, ancestry: Ancestry = ()) -> Iterator[Problem]:
    """Only what a CRD lets through: misspelled fields, and quantities that cannot be read.

    This is cheap enough for every pass of a planner.
    """
    if schema.get("format") == "quantity":
        if isinstance(value, dict | list):
            yield Problem(path, f"is {_FOUND[type(value)]}, but must be a quantity", _QUANTITY_REMEDY)
        elif isinstance(value, str) and (fault := _value_fault(value.strip(), schema)):
            # The API server would take minutes to parse one like 1e999999999.
            yield Problem(path, *fault)
    elif isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from check_unpruned(item, schema["items"], (*path, index), ancestry)
    elif isinstance(value, dict):
        ancestry = (*ancestry, (path, schema))
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if inner and (isinstance(item, dict | list) or inner.get("format") == "quantity"):
                yield from check_unpruned(item, inner, (*path, key), ancestry)
            elif not inner and schema.get("grows") and not may_be_newer_field(key, ancestry):
                yield Problem((*path, key), "unknown field", advise(key, ancestry).remedy)


def _type_fault(value: Any, schema: Schema) -> tuple[str, str] | None:
    """The cause and the remedy, if the value has the wrong type."""
    # Never the value itself: it may be a Secret's.
    found = _FOUND.get(type(value), "empty")
    if schema.get("x-kubernetes-int-or-string") or schema.get("format") == "quantity":
        allowed = (int, str, float) if "format" in schema else (int, str)
        return None if type(value) in allowed else (f"is {found}, but must be a number or text", "write one")
    python_type, wanted = _TYPES[schema["type"]]
    if type(value) is python_type:
        return None
    if value is None:
        remedy = "fill it in or remove it"
    elif python_type is str and isinstance(value, dict):
        remedy = "put it in quotes, or YAML takes `: ` for a mapping"
    elif python_type is str and not isinstance(value, list):
        remedy = "put it in quotes"
    elif python_type is list:
        remedy = "start each item with a dash, or write [first, second]"
    elif python_type in (int, bool) and isinstance(value, str):
        remedy = f"write {wanted}, without quotes"
    else:
        remedy = f"write {wanted}"
    return f"is {found}, but must be {wanted}", remedy


def _value_fault(value: Any, schema: Schema) -> tuple[str, str] | None:
    """The cause and the remedy, if a value of the right type is not allowed."""
    # To Kubernetes's own types, which have no descriptions here, an empty choice means the default.
    if "enum" in schema and (value or "description" in schema) and value not in schema["enum"]:
        return f"{quoted(value)} is not allowed", suggest(value, schema["enum"])
    if "pattern" in schema and not re.fullmatch(schema["pattern"], value):
        return f"{quoted(value)} is not allowed", f"write {schema.get('example', schema['pattern'])}"
    if isinstance(value, dict) and len(value) > schema.get("maxProperties", len(value)):
        return f"has {len(value)} entries", f"use at most {schema['maxProperties']}"
    if isinstance(value, str) and "\0" in value:
        return "holds a NUL character", "remove it"
    match schema.get("format"):
        case "int32" | "int64":
            bound = 2 ** (int(schema["format"][3:]) - 1)
            low = schema.get("minimum", -bound)
            high = schema.get("maximum", bound - 1)
            if not low <= value <= high:
                return (
                    f"{value} is out of range",
                    f"use {low} or more" if value < low else f"use at most {high}",
                )
        case "quantity" if isinstance(value, str) and not QUANTITY.fullmatch(value):
            return f"{quoted(value)} is not a quantity", _QUANTITY_REMEDY
        case "byte":
            try:
                base64.b64decode(re.sub(r"[\r\n]", "", value), validate=True)
            except ValueError:
                return "is not base64", "encode it, or put plain text under `stringData`"
        case "date-time":
            try:
                msgspec.convert(value, Annotated[datetime, msgspec.Meta(tz=True)])
            except msgspec.ValidationError:
                return f"{quoted(value)} is not a time", "write it like 2026-01-31T12:00:00Z"
    return None
