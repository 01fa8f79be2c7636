"""Combines an LLMInferenceService with the configs that it names, into the one spec that is served."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from slipway.api.llm import LLM_CONFIG, AppliedConfig, LlmSpec, llm_spec_schema
from slipway.errors import BlockedError, FieldPath, closest, quoted
from slipway.kube.objects import Json, RelatedObject, Workload, without_nulls
from slipway.kube.validate import validate
from slipway.planning.observed import Observed
from slipway.serving.llm.merging import POD_FIELDS, merge_specs
from slipway.serving.llm.templating import NOT_COMBINED, TemplateExpander

CONFIG_NOT_FOUND = "ConfigNotFound"
MODEL_HEADER = "X-Gateway-Model-Name"
_PRESET_PREFIX = "kserve-config-llm-"


@dataclass(frozen=True)
class CombinedSpec:
    """What users wrote for one service, in its spec and in its configs, with the actions expanded."""

    fields: Json
    spec: LlmSpec
    applied: tuple[AppliedConfig, ...]

    @property
    def has_own_preset(self) -> bool:
        """Whether a config in the namespace takes the place of the built-in preset."""
        return bool(self.applied[0].namespace)


def combine_configs(workload: Workload, observed: Observed) -> CombinedSpec:
    """The workload's spec must fit its schema. Raises BlockedError if a config is missing or unfit."""
    configs = list(_base_configs(workload, observed))
    layers = [_checked_spec(config, ("spec", "baseRefs", index)) for index, config in enumerate(configs)]
    layers.append(workload.spec)
    applied = [AppliedConfig(each.metadata.name, "UserRef", each.metadata.namespace) for each in configs]

    preset = AppliedConfig(_preset_name(msgspec.convert(merge_specs(layers), LlmSpec)), "Preset")
    # The shared namespace is not asked: what KServe installed there calls functions that only it has.
    if own_preset := observed.lookup.find(LLM_CONFIG, workload.metadata.namespace, preset.name):
        layers.insert(0, _checked_spec(own_preset, ("spec",)))
        preset = AppliedConfig(preset.name, preset.source, own_preset.metadata.namespace)

    fields = _expanded(merge_specs(layers), workload, observed)
    return CombinedSpec(fields, msgspec.convert(fields, LlmSpec), (preset, *applied))


def _preset_name(spec: LlmSpec) -> str:
    if spec.worker is None:
        return "kserve-config-llm-template"
    return f"kserve-config-llm-worker-{'data' if spec.parallelism.data else 'pipeline'}-parallel"


def _base_configs(workload: Workload, observed: Observed) -> Iterator[RelatedObject]:
    lookup = observed.lookup
    namespace = workload.metadata.namespace
    shared = observed.settings.profile_namespace
    for index, reference in enumerate(workload.spec.get("baseRefs", ())):
        name = reference["name"]
        found = lookup.find(LLM_CONFIG, namespace, name) or lookup.find(LLM_CONFIG, shared, name)
        if found is None:
            near = closest(
                name, [each.metadata.name for each in lookup.find_all(LLM_CONFIG, namespace)], 0.85
            )
            remedy = f"did you mean {near!r}?" if near else "create it"
            if name.startswith(_PRESET_PREFIX) and not near:
                remedy = "remove this entry, since KServe's presets are built in"
            raise BlockedError(
                ("spec", "baseRefs", index, "name"),
                f"there is no {LLM_CONFIG.kind} named {quoted(name)} in namespace {namespace} or {shared}",
                remedy,
                CONFIG_NOT_FOUND,
            )
        yield found


def _checked_spec(config: RelatedObject, path: FieldPath) -> Json:
    """A config has no status of its own, so the service's says what is wrong with it."""
    spec: Json = without_nulls(config.spec)
    where = f"in the config {config.metadata.name}"
    if problems := validate(spec, llm_spec_schema()).problems:
        raise BlockedError(path, f"{where}, spec.{problems[0].described}", problems[0].remedy, NOT_COMBINED)
    if spec.get("baseRefs"):
        raise BlockedError(path, f"{where}, spec.baseRefs cannot be set", "list them all here", NOT_COMBINED)
    return spec


def _expanded(merged: Json, workload: Workload, observed: Observed) -> Json:
    """Only the parts that are used are expanded, so an action in any other part is no obstacle."""
    metadata = workload.metadata
    identity = {
        "name": metadata.name,
        "namespace": metadata.namespace,
        "labels": metadata.labels,
        "annotations": metadata.annotations,
    }
    gateway_namespace, _, gateway = observed.settings.gateway.partition("/")
    cluster = {
        "systemNamespace": observed.settings.profile_namespace,
        "ingressGatewayNamespace": gateway_namespace or None,
        "ingressGatewayName": gateway or None,
        "modelBasedRoutingHeaderName": MODEL_HEADER,
        "enableTLS": False,
    }
    data = identity | {"objectMeta": identity, "globalConfig": cluster}
    model = TemplateExpander(data).expand({"name": metadata.name} | merged["model"], ("spec", "model"))
    fields = merged | {"model": model}
    expander = TemplateExpander(data | {"spec": dict(fields)})
    for key in (*POD_FIELDS, "labels", "annotations"):
        if key in fields:
            fields[key] = expander.expand(fields[key], ("spec", key))
    for key in ("route", "gateway", "ingress"):
        if key in (router := fields.get("router", {})):
            fields["router"] = router | {key: expander.expand(router[key], ("spec", "router", key))}
    return fields
