"""Reads the pods of a headless Service from its EndpointSlices."""

from collections.abc import Iterable

from slipway.kube.objects import LabelledMetadata, Named, Record, Resource
from slipway.traffic.table import Endpoint

ENDPOINT_SLICE = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
# On each headless Service that a gateway reads, and so on its slices. The value names the table's ConfigMap.
GATEWAY_LABEL = "slipway.dev/gateway"
_SERVICE_NAME_LABEL = "kubernetes.io/service-name"


class EndpointConditions(Record, frozen=True):
    """The state of one pod in a slice. Kubernetes says to take a missing `ready` as true."""

    ready: bool = True
    terminating: bool = False


class SliceMember(Record, frozen=True):
    """An entry of a slice's `endpoints`."""

    addresses: tuple[str, ...] = ()
    conditions: EndpointConditions = EndpointConditions()
    target_ref: Named = Named()


class SlicePort(Record, frozen=True):
    """An entry of a slice's `ports`."""

    name: str = ""
    port: int | None = None


class EndpointSlice(Record, frozen=True):
    """Some of a Service's pods, all with the same port numbers and the same family of address."""

    metadata: LabelledMetadata
    address_type: str = "IPv4"
    endpoints: tuple[SliceMember, ...] | None = None
    ports: tuple[SlicePort, ...] | None = None

    @property
    def service(self) -> str:
        return self.metadata.labels.get(_SERVICE_NAME_LABEL, "")


def ready_endpoints(slices: Iterable[EndpointSlice]) -> list[Endpoint]:
    return _endpoints(slices, EndpointConditions(ready=True, terminating=False))


def starting_endpoints(slices: Iterable[EndpointSlice]) -> list[Endpoint]:
    """The pods that have an address, and are neither ready nor ending."""
    return _endpoints(slices, EndpointConditions(ready=False, terminating=False))


def _endpoints(slices: Iterable[EndpointSlice], wanted: EndpointConditions) -> list[Endpoint]:
    """Each pod once, though it may be in two slices as it moves, or have two families of address."""
    by_pod: dict[str, Endpoint] = {}
    for each in sorted(slices, key=lambda each: each.address_type):
        # A pod that lacks a named port, as one without a guard does, is in a slice that lacks it too.
        ports = {port.name: port.port for port in each.ports or () if port.port}
        for member in each.endpoints or ():
            if ports and member.addresses and member.conditions == wanted:
                pod = member.target_ref.name or member.addresses[0]
                by_pod.setdefault(pod, Endpoint(pod, member.addresses[0], ports))
    return [by_pod[pod] for pod in sorted(by_pod)]
