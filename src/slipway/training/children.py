"""The pods and Services of a `kubeflow.org/v1` job, under upstream's names and labels."""

from collections.abc import Iterator
from functools import partial

import msgspec

from slipway.api.objects import ATTEMPT_LABEL, POD, SERVICE, Json
from slipway.api.plan import Wanted
from slipway.api.rules import containers_of
from slipway.training.framework import LABEL_PREFIX, Placement, Spec, append_env
from slipway.training.gang import Gang, Replica


def services(placement: Placement[Spec], gang: Gang) -> Iterator[Wanted]:
    job = placement.job
    if placement.shared_service:
        yield Wanted(SERVICE, job.name, partial(_service, placement, job.name, job.labels, []))
    else:
        yield from (
            Wanted(SERVICE, each.name, partial(_replica_service, placement, each)) for each in gang.replicas()
        )


def pod(placement: Placement[Spec], gang: Gang, replica: Replica) -> Json:
    job, role = placement.job, replica.role.name
    template: Json = msgspec.json.decode(msgspec.json.encode(replica.role.template))
    spec, written = template["spec"], template.get("metadata", {})
    spec["restartPolicy"] = replica.role.pod_restart_policy
    job.main_container(spec)["ports"] = job.ports(role)
    if placement.shared_service:
        spec |= {"hostname": replica.name, "subdomain": job.name}
    job.framework.wire(spec, placement, replica)
    if gang.restarts_together or gang.stall_timeout:
        for _, container in containers_of(spec):
            append_env(container, {"SLIPWAY_ATTEMPT": placement.attempt})

    labels = written.get("labels", {}) | _labels(placement, replica) | {ATTEMPT_LABEL: str(placement.attempt)}
    if role == job.framework.lead(job) and (
        role != "Worker" or (replica.number == 0 and job.framework.labels_lead_worker)
    ):
        labels[f"{LABEL_PREFIX}job-role"] = "master"
    manifest = job.workload.child(POD, replica.name, labels, spec)
    manifest["metadata"] |= {key: written[key] for key in ("annotations", "finalizers") if key in written}
    return manifest


def _labels(placement: Placement[Spec], replica: Replica) -> dict[str, str]:
    return placement.job.role_labels(replica.role.name) | {
        f"{LABEL_PREFIX}replica-index": str(replica.number)
    }


def _replica_service(placement: Placement[Spec], replica: Replica) -> Json:
    ports: dict[tuple[int, str], Json] = {}
    # Unlike a container, a Service may list a port only once, and must name each of several.
    for port in sorted(placement.job.ports(replica.role.name), key=lambda port: not port.get("name")):
        number, protocol = port["containerPort"], port.get("protocol") or "TCP"
        name = port.get("name") or f"{protocol.lower()}-{number}"
        ports.setdefault((number, protocol), {"name": name, "port": number, "protocol": protocol})
    return _service(placement, replica.name, _labels(placement, replica), list(ports.values()))


def _service(placement: Placement[Spec], name: str, labels: dict[str, str], ports: list[Json]) -> Json:
    # Peers must find each other before they are ready: that is how they become ready.
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    return placement.job.workload.child(SERVICE, name, labels, spec | ({"ports": ports} if ports else {}))
