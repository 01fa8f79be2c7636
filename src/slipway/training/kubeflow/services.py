"""The Services of a `kubeflow.org/v1` job, under upstream's names and labels."""

from collections.abc import Iterator
from functools import partial

from slipway.kube.objects import SERVICE, Json
from slipway.planning.plan import DesiredChild
from slipway.training.gang.model import Gang, Replica
from slipway.training.gang.replicas import main_status
from slipway.training.kubeflow.framework import Placement, Spec


def services(placement: Placement[Spec], gang: Gang) -> Iterator[DesiredChild]:
    """One Service for each replica, or one that they all share."""
    job = placement.job
    if placement.shared_service:
        yield DesiredChild(SERVICE, job.name, partial(_service, placement, job.name, job.labels, []))
        return
    awaited_role = job.wiring.awaited_role(placement)
    for replica in gang.replicas():
        if replica.role.name == awaited_role:
            yield _awaited_service(placement, replica)
        else:
            yield DesiredChild(SERVICE, replica.name, partial(_replica_service, placement, replica))


def _awaited_service(placement: Placement[Spec], replica: Replica) -> DesiredChild:
    """A Service whose name resolves once the main container runs, and not during its init containers."""
    pod = placement.observed.pods.get(replica.name)
    runs = pod is not None and main_status(replica.role, pod).state.running is not None
    manifest = _replica_service(placement, replica)
    # Most pods are ready as soon as they run, and so cost no second write.
    manifest["spec"]["publishNotReadyAddresses"] = pod is not None and runs and not pod.ready
    return DesiredChild.kept_current(SERVICE, manifest)


def _replica_service(placement: Placement[Spec], replica: Replica) -> Json:
    ports: dict[tuple[int, str], Json] = {}
    # Unlike a container, a Service may list a port only once, and must name each of several.
    for port in sorted(placement.job.ports(replica.role.name), key=lambda port: not port.get("name")):
        number = port["containerPort"]
        protocol = port.get("protocol") or "TCP"
        name = port.get("name") or f"{protocol.lower()}-{number}"
        ports.setdefault((number, protocol), {"name": name, "port": number, "protocol": protocol})
    return _service(placement, replica.name, placement.job.replica_labels(replica), list(ports.values()))


def _service(placement: Placement[Spec], name: str, labels: dict[str, str], ports: list[Json]) -> Json:
    # Peers must find each other before they are ready: that is how they become ready.
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    return placement.job.workload.child(SERVICE, name, labels, spec | ({"ports": ports} if ports else {}))
