"""Gives a service and each of its components a host name that no other service has.

KServe's NAME-NAMESPACE is ambiguous: `fraud` in `ml-team` and `fraud-ml` in `team` both spell
fraud-ml-team. Whoever has that label first keeps it, and any other gets one that is its alone.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from slipway.api.inference_graph import INFERENCE_GRAPH
from slipway.api.kserve import INFERENCE_SERVICE
from slipway.kube.objects import RelatedObject, Workload
from slipway.kube.rules import MAX_NAME
from slipway.planning.observed import Lookup
from slipway.serving.inference_service import ROLES, component_names

_LOOKS_SHORTENED = re.compile(r".{40,}-[0-9a-f]{8}")


@dataclass(frozen=True)
class ServiceHosts:
    """The hosts that one service wants and has. Its spec need not be valid.

    A label here is the first DNS label of a host, to which the cluster's domain is added.
    """

    source: Workload | RelatedObject

    @cached_property
    def names(self) -> list[str]:
        """The service's name and its components' names. Each gets a host."""
        name = self.source.metadata.name
        return [name, *component_names(name, self.source.spec)]

    def full_label(self, name: str) -> str:
        return f"{name}-{self.source.metadata.namespace}"

    def usual_label(self, name: str) -> str:
        """The label that KServe would give: NAME-NAMESPACE, shortened if it is too long."""
        label = self.full_label(name)
        if len(label) <= MAX_NAME:
            return label
        return f"{label[: MAX_NAME - 9].rstrip('-')}-{_digest(label)[:8]}"

    def unique_label(self, name: str) -> str:
        """The label for a name whose usual label is taken. No other service can want it."""
        metadata = self.source.metadata
        digest = _digest(f"{metadata.namespace}/{metadata.name}/{name}")
        # No service's name starts with a digit, so this is nobody's usual label.
        return f"0{digest[:11]}-{self.full_label(name)}"[:MAX_NAME].rstrip("-")

    @cached_property
    def assigned(self) -> dict[str, str]:
        """The labels that its status says it has, by name."""
        status = self.source.status
        recorded = status.get("slipway", {}).get("hosts")
        if not recorded:
            # Whichever operator wrote this status gave it the usual ones, or none.
            host = status.get("url", "").partition("://")[2]
            if not host.startswith(f"{self.usual_label(self.source.metadata.name)}."):
                return {}
            return {name: self.usual_label(name) for name in self.names}
        # A status that was restored into another namespace names the original's hosts.
        return {
            name: label
            for name, label in recorded.items()
            if label in (self.usual_label(name), self.unique_label(name))
        }

    def rank(self, name: str) -> tuple[bool, float, str, str]:
        """Of those that want one label, the lowest gets it: its holder, or else the oldest."""
        metadata = self.source.metadata
        created = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0
        return name not in self.assigned, created, metadata.namespace, metadata.name

    def wants_usual_label(self, name: str) -> bool:
        if name in self.assigned:
            return self.assigned[name] == self.usual_label(name)
        # A shortened label does not say whose it is, so nobody could find out that it is taken.
        return not _LOOKS_SHORTENED.fullmatch(self.usual_label(name))


def assign_labels(workload: Workload, lookup: Lookup) -> dict[str, str]:
    """The first label of each host, by the name of the service or component that answers there."""
    hosts = ServiceHosts(workload)
    labels = {}
    for name in hosts.names:
        if hosts.wants_usual_label(name) and not _is_taken(hosts, name, lookup):
            labels[name] = hosts.usual_label(name)
        else:
            labels[name] = hosts.unique_label(name)
    return labels


def _is_taken(hosts: ServiceHosts, name: str, lookup: Lookup) -> bool:
    """Whether another service or a graph has a better claim to the usual label of `name`."""
    label = hosts.full_label(name)
    metadata = hosts.source.metadata
    for namespace, service in _possible_owners(label):
        if (namespace, service) == (metadata.namespace, metadata.name):
            continue
        candidates = (lookup.find(kind, namespace, service) for kind in (INFERENCE_SERVICE, INFERENCE_GRAPH))
        for found in filter(None, candidates):
            rival = ServiceHosts(found)
            rival_name = label.removesuffix(f"-{namespace}")
            has_name = rival_name in rival.names or rival_name in rival.assigned
            if has_name and rival.wants_usual_label(rival_name) and rival.rank(rival_name) < hosts.rank(name):
                return True
    return False


def _possible_owners(label: str) -> Iterator[tuple[str, str]]:
    """The namespace and name of every service that could spell `label`."""
    words = label.split("-")
    for cut in range(1, len(words)):
        namespace = "-".join(words[cut:])
        # A component's name is its service's, perhaps a name of its own, and its role.
        shortest = 1 if words[cut - 1] in ROLES else cut
        for length in range(shortest, cut + 1):
            yield namespace, "-".join(words[:length])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
