"""Checks that need a trial pod, with the job's own variables added to the user's template."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from slipway.errors import FieldPath, Problem
from slipway.kube.objects import CONFIG_MAP, SECRET, Json
from slipway.planning.observed import ClusterPeers, Observed
from slipway.training.gang.model import Gang, Replica
from slipway.training.gang.workload import copy_of
from slipway.training.kubeflow.checks import MAX_POD_BYTES
from slipway.training.kubeflow.framework import Placement, Spec
from slipway.training.kubeflow.translation import Translation


def check_wired_pods(job: Translation[Spec], gang: Gang, observed: Observed) -> Iterator[Problem]:
    """For a job that has passed its other checks. The last replica of each role stands for them all."""
    for role in gang.roles:
        if not role.pods:
            continue
        path = job.path(role.name, "template", "spec")
        pod = _trial_pod(job, Replica(role, len(role.pods) - 1), observed)
        if _is_too_large(pod):
            cause = f"with the job's variables, each pod would be larger than {MAX_POD_BYTES >> 20} MiB"
            yield Problem(path, cause, "use fewer replicas or containers, or move data to a ConfigMap")
            return
        for index, written in enumerate(role.template["spec"]["containers"]):
            wired = pod["containers"][index]
            yield from _check_variables(job, written, wired, (*path, "containers", index), observed)


def check_env_from(job: Translation[Spec], gang: Gang, observed: Observed) -> Iterator[Problem]:
    """Warn of keys that `envFrom` brings in vain: the job's variables are in `env`, which outranks it."""
    for role in gang.roles:
        containers = role.template["spec"]["containers"]
        if not role.pods or not any("envFrom" in container for container in containers):
            continue
        pod = _trial_pod(job, Replica(role, 0), observed)
        for index, written in enumerate(containers):
            added = _variable_names(pod["containers"][index]) - _variable_names(written)
            for number, source in enumerate(written.get("envFrom", ())):
                if replaced := added & _keys_of(source, job.workload.metadata.namespace, observed):
                    yield Problem(
                        job.path(role.name, "template", "spec", "containers", index, "envFrom", number),
                        f"the {job.framework.kind}'s own values replace {', '.join(sorted(replaced))}",
                        "to choose a value, write the variable under `env`",
                        warning=True,
                    )


def _trial_pod(job: Translation[Spec], replica: Replica, observed: Observed) -> Json:
    """The replica's pod spec with the job's variables. A trial must not take ports of this machine."""
    placement = Placement(job, replace(observed, peers=ClusterPeers()), attempt=0, shared_service=False)
    pod = copy_of(replica.role.template["spec"])
    job.wire(pod, placement, replica)
    return pod


def _variable_names(container: Json) -> set[str]:
    return {variable["name"] for variable in container.get("env", ())}


def _keys_of(source: Json, namespace: str, observed: Observed) -> set[str]:
    keys: set[str] = set()
    for field, resource in (("configMapRef", CONFIG_MAP), ("secretRef", SECRET)):
        if found := observed.lookup.find(resource, namespace, source.get(field, {}).get("name", "")):
            keys.update(source.get("prefix", "") + key for key in found.data)
    return keys


def _is_too_large(pod: Json) -> bool:
    # Container by container, so that a hundred copies of a long list of peers are never held at once.
    size = len(msgspec.json.encode(pod | {"containers": []}))
    for container in pod["containers"]:
        size += len(msgspec.json.encode(container))
        if size > MAX_POD_BYTES:
            return True
    return False


def _check_variables(
    job: Translation[Spec], written: Json, wired: Json, path: FieldPath, observed: Observed
) -> Iterator[Problem]:
    final = {entry["name"]: entry for entry in wired.get("env", ())}
    last_written = {entry["name"]: (index, entry) for index, entry in enumerate(written.get("env", ()))}
    wiring = job.framework.wiring
    port_variables = wiring.port_variables if wiring else ()
    for name, (index, variable) in last_written.items():
        is_port = name in port_variables
        if is_port and not observed.backend.has_pod_network:
            cause = (
                f"{name} is replaced here: the port {job.wiring.port_name} gets a free number for each run"
            )
            remedy = "have the program read the variable"
        elif variable == final[name]:
            continue
        elif is_port:
            cause = f"{name} is replaced by the number of the lead's port {job.wiring.port_name}"
            remedy = "set it to a plain number in the lead's main container, or give that a port of this name"
        else:
            cause = f"{name} is replaced by the value that the {job.framework.kind} gives it"
            remedy = "remove it, or set it in the command"
        yield Problem((*path, "env", index, "name"), cause, remedy, warning=True)
