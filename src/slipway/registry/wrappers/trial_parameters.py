"""The placeholders of a Katib trial template: whether they are declared, and what may stand in for them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slipway.errors import FieldPath, Problem, quoted, suggest
from slipway.kube.objects import Json

PLACEHOLDER = re.compile(r"\$\{trialParameters\.([^{}\n]{1,253})\}")
TRIAL_TEMPLATE = ("spec", "trialTemplate")
# How many sets of values are tried at most.
_MAX_SAMPLES = 8
# Stands in for a value that cannot be known. It fits a number, a quantity, a label and any text.
ANY_VALUE = "1"
_TRIAL_FIELD = re.compile(r"\$\{trialSpec\.(\w+)(?:\[(.+)\])?\}")


def check_declarations(spec: Json, template_text: str) -> Iterator[Problem]:
    """Katib wants each parameter referred to, and each trial parameter used in the template."""
    declared = spec["trialTemplate"].get("trialParameters", [])
    names = dict.fromkeys(parameter["name"] for parameter in spec.get("parameters", ()))
    used = set(PLACEHOLDER.findall(template_text))
    problems = []
    for index, parameter in enumerate(declared):
        path = (*TRIAL_TEMPLATE, "trialParameters", index)
        reference = parameter["reference"]
        if names and reference not in names and not _TRIAL_FIELD.search(reference):
            cause = f"{quoted(reference)} is not in spec.parameters"
            problems.append(Problem((*path, "reference"), cause, suggest(reference, names)))
        if parameter["name"] not in used:
            remedy = f"write ${{trialParameters.{parameter['name']}}} in it, or remove this"
            yield Problem((*path, "name"), "is not used in the trial's template", remedy)
    yield from problems
    referred_to = {parameter["reference"] for parameter in declared}
    for index, parameter in enumerate(spec.get("parameters", ())):
        if parameter["name"] not in referred_to and not problems:
            cause = "is the reference of no trial parameter, so Katib could make no trial"
            remedy = "add one to spec.trialTemplate.trialParameters, or remove this"
            yield Problem(("spec", "parameters", index, "name"), cause, remedy)


def check_placeholders(value: Any, declared: Mapping[str, object], path: FieldPath = ()) -> Iterator[Problem]:
    """Find the placeholders in a template that no trial parameter declares."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from check_placeholders(key, declared, (*path, key))
            yield from check_placeholders(item, declared, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from check_placeholders(item, declared, (*path, index))
    elif isinstance(value, str):
        for name in dict.fromkeys(PLACEHOLDER.findall(value)):
            if name not in declared:
                cause = f"{quoted(name)} is not in spec.trialTemplate.trialParameters"
                yield Problem(path, cause, suggest(name, declared) if declared else "declare it there")


def samples(spec: Json, trial: Json) -> list[dict[str, str]]:
    """Sets of values for the placeholders, which cover both ends of each range and the start of each list.

    `trial` is the template as an object, with its name and namespace.
    """
    spaces = {
        parameter["name"]: parameter.get("feasibleSpace", {}) for parameter in spec.get("parameters", ())
    }
    choices = {
        parameter["name"]: _choices(parameter["reference"], spaces, trial)
        for parameter in spec["trialTemplate"].get("trialParameters", ())
    }
    count = min(max(map(len, choices.values()), default=1), _MAX_SAMPLES)
    return [{name: values[turn % len(values)] for name, values in choices.items()} for turn in range(count)]


def _choices(reference: str, spaces: Mapping[str, Json], trial: Json) -> Sequence[str]:
    if found := _TRIAL_FIELD.search(reference):
        return [str(_field_of(trial, found[1], found[2]) or ANY_VALUE)]
    space = spaces.get(reference, {})
    ends = [space[end] for end in ("min", "max") if space.get(end)]
    return space.get("list") or ends or [ANY_VALUE]


def _field_of(trial: Json, field: str, key: str | None) -> object:
    if field == "Kind":
        return trial["kind"]
    if field == "APIVersion":
        return trial["apiVersion"]
    value = trial["metadata"].get(field.lower())
    return value.get(key) if isinstance(value, dict) else value
