"""CodeFlare's AppWrapper, which creates its components once Kueue has admitted it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from slipway.errors import FieldPath, Finding, Problem, format_path, quoted, suggest
from slipway.kube.objects import Json, Workload
from slipway.kube.validate import validate
from slipway.manifests.reader import Document
from slipway.planning.observed import Observed
from slipway.registry.kinds import KINDS
from slipway.registry.wrappers.wrapper import ANY_MAPPING, TEXT, check_is_object, having, list_of
from slipway.training.kubeflow.kind import KubeflowKind

APP_WRAPPER = ("workload.codeflare.dev/v1beta2", "AppWrapper")
_POD_SET = having("path", path=TEXT, replicas={"type": "integer"})
_COMPONENT = having("template", template=ANY_MAPPING, podSets=list_of(_POD_SET))
_SCHEMA = having("spec", spec=having("components", components=list_of(_COMPONENT)))
# Of our kinds, the only one whose pods AppWrapper 1.2 finds by itself.
_INFERRED = "PyTorchJob"


def is_app_wrapper(manifest: Json) -> bool:
    return (manifest["apiVersion"], manifest["kind"]) == APP_WRAPPER


class AppWrapper:
    """The `Wrapper` for an AppWrapper. Its methods are described on `Wrapper`."""

    controller = "AppWrapper's controller"
    characters_read = 0

    def __init__(self, document: Document) -> None:
        self._document = document
        checked = validate(document.value, _SCHEMA)
        self.findings = list(map(document.locate, checked.problems))
        self._components: list[Json] = [] if checked.problems else document.value["spec"]["components"]

    def contents(self) -> Iterator[list[Document]]:
        documents = []
        for index, component in enumerate(self._components):
            inner = self._document.inner(("spec", "components", index, "template"), component["template"])
            if problems := list(check_is_object(inner.value)):
                self.findings += map(inner.locate, problems)
            elif is_app_wrapper(inner.value):
                problem = Problem(("kind",), "an AppWrapper cannot hold another", "list its components here")
                self.findings.append(inner.locate(problem))
            else:
                documents.append(self._in_own_namespace(inner))
        yield documents

    def _in_own_namespace(self, inner: Document) -> Document:
        own = self._document.value.get("metadata")
        metadata = inner.value.get("metadata")
        if not (isinstance(own, dict) and isinstance(metadata, dict) and own.get("namespace")):
            return inner
        if metadata.get("namespace") and metadata["namespace"] != own["namespace"]:
            cause = f"is not the AppWrapper's, which is {quoted(own['namespace'])}"
            self.findings.append(inner.locate(Problem(("metadata", "namespace"), cause, "remove it")))
        return replace(inner, value=inner.value | {"metadata": metadata | {"namespace": own["namespace"]}})

    def check(self, document: Document, workload: Workload, observed: Observed) -> Iterator[Finding]:
        kind = KINDS[workload.kind]
        if not isinstance(kind, KubeflowKind):
            # Its pods' templates are in a runtime, where no pod set can point.
            return
        job = kind.job(workload)
        replicas = {_dotted(job.path(role, "template")): job.count(role) for role in job.roles}
        component_path = document.shown_root[:-1]
        component: Any = self._document.value
        for step in component_path:
            component = component[step]
        pod_sets = component.get("podSets", [])
        problems = _check_pod_sets(pod_sets, replicas, workload.kind, (*component_path, "podSets"))
        yield from map(self._document.locate, problems)

    def restate(self, finding: Finding) -> Finding:
        return finding


def _dotted(path: FieldPath) -> str:
    """A path within a component, as a pod set writes it."""
    return format_path(("template", *path))


def _check_pod_sets(
    pod_sets: list[Json], replicas: dict[str, int], kind: str, path: FieldPath
) -> Iterator[Problem]:
    """Kueue reserves room for the pods that these declare, and AppWrapper waits for that many to run."""
    if kind == _INFERRED and not pod_sets:
        return
    problems = []
    for index, pod_set in enumerate(pod_sets):
        written = pod_set["path"]
        count = pod_set.get("replicas", 1)
        if written not in replicas:
            cause = f"leads to no pod template of the {kind}"
            problems.append(Problem((*path, index, "path"), cause, suggest(written, replicas)))
        elif count != replicas[written]:
            cause = f"counts {count}, but the role has {replicas[written]}"
            problems.append(Problem((*path, index, "replicas"), cause, f"write {replicas[written]}"))
    yield from problems
    declared = {pod_set["path"] for pod_set in pod_sets}
    for missing, count in replicas.items():
        if missing not in declared and not problems:
            cause = "leaves out a role, whose pods AppWrapper and Kueue would not count"
            remedy = f"add {{path: {missing}, replicas: {count}}}"
            # AppWrapper refuses only a list that differs from the one that it infers.
            yield Problem(path, cause, remedy, warning=kind != _INFERRED)
