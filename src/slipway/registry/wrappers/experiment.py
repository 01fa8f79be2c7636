"""Katib's Experiment, which creates a job from its trial template for each set of values that it tries."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from slipway.errors import MAX_PROBLEMS, FieldPath, Finding, Problem, quoted, suggest
from slipway.kube.objects import Json, Workload
from slipway.kube.validate import WRONG_TYPE, validate
from slipway.manifests.reader import Document, read_embedded
from slipway.planning.observed import Observed
from slipway.registry.kinds import kind_of
from slipway.registry.wrappers import trial_parameters
from slipway.registry.wrappers.trial_checks import check_trial
from slipway.registry.wrappers.trial_parameters import ANY_VALUE, PLACEHOLDER, TRIAL_TEMPLATE
from slipway.registry.wrappers.wrapper import ANY_MAPPING, TEXT, check_is_object, having, list_of

EXPERIMENT = ("kubeflow.org/v1beta1", "Experiment")
_IN_CONFIG_MAP = ("configMapName", "configMapNamespace", "templatePath")
_TRIAL_TEMPLATE_SCHEMA = having(
    trialSpec=ANY_MAPPING,
    configMap=having(*_IN_CONFIG_MAP, **dict.fromkeys(_IN_CONFIG_MAP, TEXT)),
    trialParameters=list_of(having("name", "reference", name=TEXT, reference=TEXT)),
    primaryContainerName=TEXT,
    primaryPodLabels={"type": "object", "additionalProperties": TEXT},
    successCondition=TEXT,
    failureCondition=TEXT,
)
_SPEC_SCHEMA = having(
    "trialTemplate",
    trialTemplate=_TRIAL_TEMPLATE_SCHEMA,
    parameters=list_of(
        having("name", name=TEXT, feasibleSpace=having(min=TEXT, max=TEXT, list=list_of(TEXT)))
    ),
    metricsCollectorSpec=having(collector=having(kind=TEXT)),
)
_SCHEMA = having("spec", spec=_SPEC_SCHEMA)
# As long as what Katib adds to the experiment's name.
_TRIAL_SUFFIX = "-xxxxxxxx"
_GENERATED_SUFFIX = "xxxxx"
# Kubernetes stores no larger object.
_MAX_TRIAL_CHARACTERS = 3 * 2**19


def is_experiment(manifest: Json) -> bool:
    return (manifest["apiVersion"], manifest["kind"]) == EXPERIMENT


class Experiment:
    """The `Wrapper` for an Experiment whose metadata is valid. Its methods are described on `Wrapper`."""

    controller = "Katib"

    def __init__(
        self, document: Document, namespace: str, config_maps: Mapping[tuple[str, str], Document]
    ) -> None:
        """`config_maps` are by namespace and name. The namespace of one that names none is empty."""
        self._document = document
        self._config_maps = config_maps
        self.characters_read = 0
        self.findings = list(map(document.locate, validate(document.value, _SCHEMA).problems))
        self._spec: Json = document.value.get("spec", {})
        metadata = document.value["metadata"]
        name = metadata.get("name") or metadata["generateName"] + _GENERATED_SUFFIX
        self._identity = {"name": name + _TRIAL_SUFFIX, "namespace": metadata.get("namespace") or namespace}
        # The ConfigMap, or the experiment itself, and the place of the template in it.
        self._holder = document
        self._path: FieldPath = (*TRIAL_TEMPLATE, "trialSpec")

    def contents(self) -> Iterator[list[Document]]:
        text = None if self.findings else self._template_text()
        template = None if text is None else self._parse(text)
        if text is None or template is None:
            return
        if kind_of(template.value):
            self._check_template(template, text)
        for values in trial_parameters.samples(self._spec, self._as_trial(template).value):
            filled = self._fill(text, values)
            if filled is not None and (trial := self._parse(filled)):
                yield [self._as_trial(trial)]

    def check(self, document: Document, workload: Workload, observed: Observed) -> Iterator[Finding]:
        return map(self._document.locate, check_trial(self._spec, workload, observed))

    def restate(self, finding: Finding) -> Finding:
        problem = finding.problem
        if problem.path == (*self._path, "metadata", "name"):
            return self._document.locate(replace(problem, path=("metadata", "name")))
        if self._is_inline and self._holds_a_placeholder(problem.path) and problem.reason == WRONG_TYPE:
            remedy = (
                "Katib fills trialSpec with text only; move the template to a ConfigMap, with no quotes here"
            )
            return replace(finding, problem=replace(problem, remedy=remedy))
        return finding

    @property
    def _is_inline(self) -> bool:
        return self._holder is self._document

    def _holds_a_placeholder(self, path: FieldPath) -> bool:
        value = self._document.value
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return False
        return isinstance(value, str) and bool(PLACEHOLDER.search(value))

    def _report(self, path: FieldPath, cause: str, remedy: str, *, warning: bool = False) -> None:
        problem = Problem((*TRIAL_TEMPLATE, *path), cause, remedy, warning)
        self.findings.append(self._document.locate(problem))

    def _template_text(self) -> str | None:
        """The template as the text in which Katib replaces the placeholders. None if it is not to be had."""
        written = self._spec["trialTemplate"]
        if ("trialSpec" in written) == ("configMap" in written):
            self._report((), "needs either trialSpec or configMap", "write exactly one")
            return None
        if "trialSpec" in written:
            return json.dumps(written["trialSpec"], ensure_ascii=False)
        name, namespace, key = (written["configMap"][field] for field in _IN_CONFIG_MAP)
        holder = self._config_maps.get((namespace, name)) or self._config_maps.get(("", name))
        if holder is None:
            cause = f"{quoted(f'{namespace}/{name}')} is not in the files, so the trials were not checked"
            self._report(("configMap",), cause, "name its file too", warning=True)
            return None
        data = holder.value.get("data", {})
        if key not in data:
            remedy = suggest(key, data) if data else "add it"
            self._report(("configMap", "templatePath"), f"the ConfigMap has no key {quoted(key)}", remedy)
            return None
        self._holder = holder
        self._path = ("data", key)
        return str(data[key])

    def _parse(self, text: str) -> Document | None:
        self.characters_read += len(text)
        if self._is_inline:
            documents = [self._document.inner(self._path, json.loads(text))]
        else:
            documents, findings = read_embedded(self._holder, self._path, text)
            self.findings += findings
            if findings:
                return None
        # Katib reads only the first document.
        if not documents or not isinstance(documents[0].value, dict):
            problem = Problem(self._path, "is not a Kubernetes object", "write a job, as YAML")
            self.findings.append(self._holder.locate(problem))
            return None
        problems = list(check_is_object(documents[0].value))
        if not isinstance(documents[0].value.get("metadata", {}), dict):
            problems.append(Problem(("metadata",), "must be a mapping", "write one, or remove it"))
        self.findings += map(documents[0].locate, problems)
        return None if problems else documents[0]

    def _check_template(self, template: Document, text: str) -> None:
        parameters = self._spec["trialTemplate"].get("trialParameters", ())
        declared = dict.fromkeys(parameter["name"] for parameter in parameters)
        problems = list(islice(trial_parameters.check_placeholders(template.value, declared), MAX_PROBLEMS))
        if not problems:
            # A mistyped placeholder would also make its parameter look unused.
            declarations = islice(trial_parameters.check_declarations(self._spec, text), MAX_PROBLEMS)
            self.findings += map(self._document.locate, declarations)
        for key in self._identity:
            if template.value.get("metadata", {}).get(key):
                problems.append(Problem(("metadata", key), "is set by Katib, for each trial", "remove it"))
        self.findings += map(template.locate, problems)

    def _fill(self, text: str, values: Mapping[str, str]) -> str | None:
        if self._is_inline:
            values = {name: json.dumps(value)[1:-1] for name, value in values.items()}
        size = len(text) + sum(len(values.get(name, ANY_VALUE)) for name in PLACEHOLDER.findall(text))
        if size > _MAX_TRIAL_CHARACTERS:
            self._report((), "with its parameters filled in, the trial passes 1.5 MiB", "shorten it")
            return None
        return PLACEHOLDER.sub(lambda found: values.get(found[1], ANY_VALUE), text)

    def _as_trial(self, template: Document) -> Document:
        metadata = template.value.get("metadata", {}) | self._identity
        return replace(template, value=template.value | {"metadata": metadata})
