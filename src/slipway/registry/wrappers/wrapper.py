"""What the checks of a bundle need to know about an object that holds others."""

from collections.abc import Iterator
from typing import Protocol

from slipway.errors import Finding, Problem
from slipway.kube.objects import Json, Workload
from slipway.kube.schema import Schema
from slipway.manifests.reader import Document
from slipway.planning.observed import Observed

TEXT: Schema = {"type": "string"}
ANY_MAPPING: Schema = {"type": "object"}


class Wrapper(Protocol):
    """An object of another project, whose controller creates the objects that it holds."""

    @property
    def controller(self) -> str:
        """The name of that project."""

    @property
    def findings(self) -> list[Finding]:
        """What is wrong with the wrapper itself. It is complete once `contents` has been read to its end."""

    @property
    def characters_read(self) -> int:
        """How much text `contents` has had to parse."""

    def contents(self) -> Iterator[list[Document]]:
        """The objects as the controller would create them. Each list is one way in which it may do so."""

    def check(self, document: Document, workload: Workload, observed: Observed) -> Iterator[Finding]:
        """Check that the wrapper fits a valid workload of its contents."""

    def restate(self, finding: Finding) -> Finding:
        """Reword a finding about its contents, where the cause or the remedy lies with the wrapper."""


def having(*required: str, **fields: Schema) -> Schema:
    """A mapping of which only these fields are checked. The rest is for the wrapper's own controller."""
    return {"type": "object", "properties": fields, "required": list(required), "extensible": True}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def check_is_object(value: Json) -> Iterator[Problem]:
    for key, example in (("apiVersion", "kubeflow.org/v1"), ("kind", "PyTorchJob")):
        if not isinstance(value.get(key), str):
            yield Problem((key,), "is missing or is not text", f"add it, as in `{key}: {example}`")
