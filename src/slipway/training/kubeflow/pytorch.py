"""PyTorchJob: plain `torch.distributed`, torchrun and elastic."""

import re
from collections.abc import Iterator

from slipway.api.kubeflow import ElasticPolicy, PyTorchJobSpec
from slipway.errors import Problem
from slipway.kube.crds import rule
from slipway.kube.objects import AUTOSCALER, Json
from slipway.planning.plan import DesiredChild
from slipway.training.gang.containers import add_env, init_container
from slipway.training.gang.model import Goal, Need, Replica
from slipway.training.kubeflow.framework import Framework, Job, Placement, Wiring, first_role

PyTorchJob = Job[PyTorchJobSpec]

INIT_CONTAINER = "init-pytorch"
# With a shared store, torchrun announces its address in the first round alone. A node that joins later
# waits for it in vain, and after a minute every node exits.
_UNSHARED_STORE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
# Debian's images have getent and BusyBox's have nslookup. That one fails unless every search domain answers,
# and tries none for a name with a dot, so it is asked for the whole name and judged by what it prints.
# The name is an argument, never script text.
_WAIT_FOR_DNS = """\
while read -r key first rest; do [ "$key" != search ] || domain=$first; done </etc/resolv.conf
resolves() {
  getent hosts "$1" || case `nslookup "$1.$domain"` in *Name:*) ;; *) false ;; esac
}
quick=0
while [ "$quick" -lt "$2" ]; do
  ! resolves "$1" 2>/dev/null || exit 0
  sleep 0.25 2>/dev/null || break
  quick=`expr $quick + 1`
done
tries=0
until resolves "$1" 2>/dev/null; do
  tries=`expr $tries + 1`
  [ "$tries" -lt "$3" ] || { echo "gave up waiting for $1"; exit 1; }
  echo "waiting for $1"
  sleep 2
done
"""
# A master that starts beside its workers gets its name a moment after they first ask. So they begin by asking
# often, unless they are so many that this would flood the cluster's DNS. Not every `sleep` takes fractions.
_QUICK_TRIES = 20
_MAX_REPLICAS_FOR_QUICK_TRIES = 32


def _success(job: PyTorchJob) -> list[list[Goal]]:
    # Elastic workers agree on the end among themselves, so one's success speaks for all.
    need = Need.ANY_SUCCEEDED if job.spec.elastic_policy else Need.ALL_SUCCEEDED
    return [[Goal(first_role(job), need)]] if job.count(first_role(job)) else []


def _bounds(job: PyTorchJob, elastic: ElasticPolicy) -> tuple[int, int]:
    """The fewest and the most nodes of an elastic job."""
    low = elastic.min_replicas or elastic.max_replicas or job.count("Worker")
    return low, elastic.max_replicas or low


def _wire(pod: Json, placement: Placement[PyTorchJobSpec], replica: Replica) -> None:
    job = placement.job
    elastic = job.spec.elastic_policy
    processes = job.spec.nproc_per_node
    env: dict[str, object] = {"PYTHONUNBUFFERED": 1}
    defaults = ["PYTHONUNBUFFERED"]
    if "Master" in job.roles:
        host, port = placement.address("Master", 0)
        # Rank 0 is the Master's.
        rank = replica.number + 1 if replica.role.name == "Worker" else replica.number
        env |= {"MASTER_PORT": port, "PET_MASTER_PORT": port, "MASTER_ADDR": host, "PET_MASTER_ADDR": host}
        env |= {"WORLD_SIZE": job.size * (int(processes) if processes.isdecimal() else 1)}
        env |= {"RANK": rank, "PET_NODE_RANK": rank}
        if rank and placement.observed.settings.pytorch_init_image:
            pod["initContainers"] = [*pod.get("initContainers", ()), _wait_for(host, pod, placement)]
    if not (elastic and elastic.n_proc_per_node):
        env["PET_NPROC_PER_NODE"] = processes or "auto"
        if not processes:
            defaults.append("PET_NPROC_PER_NODE")
    env |= _elastic_env(placement, elastic) if elastic else {"PET_NNODES": job.size}
    if elastic:
        env[_UNSHARED_STORE] = 1
        defaults.append(_UNSHARED_STORE)
    for container in pod["containers"]:
        add_env(container, env, defaults=defaults)


def _elastic_env(placement: Placement[PyTorchJobSpec], elastic: ElasticPolicy) -> dict[str, object]:
    job = placement.job
    endpoint = str(placement.address("Worker", 0, port=elastic.rdzv_port))
    if elastic.rdzv_host not in ("", job.pod_name("Worker", 0)):
        endpoint = f"{elastic.rdzv_host}:{elastic.rdzv_port or job.port('Worker')}"
    env = {
        "PET_RDZV_ENDPOINT": endpoint,
        "PET_RDZV_BACKEND": elastic.rdzv_backend or "c10d",
        "PET_NNODES": "{}:{}".format(*_bounds(job, elastic)),
        "PET_MAX_RESTARTS": elastic.max_restarts,
        "PET_NPROC_PER_NODE": elastic.n_proc_per_node,
        "PET_RDZV_ID": elastic.rdzv_id or None,
        "PET_RDZV_CONF": ",".join(f"{setting.key}={setting.value}" for setting in elastic.rdzv_conf) or None,
        "PET_STANDALONE": 1 if elastic.standalone else None,
    }
    return {name: value for name, value in env.items() if value is not None}


def _wait_for(host: str, pod: Json, placement: Placement[PyTorchJobSpec]) -> Json:
    """An init container that waits until the Master's DNS name resolves."""
    settings = placement.observed.settings
    container = init_container(INIT_CONTAINER, settings.pytorch_init_image, placement.job.main_container(pod))
    quick_tries = _QUICK_TRIES if placement.job.size <= _MAX_REPLICAS_FOR_QUICK_TRIES else 0
    arguments = [host, str(quick_tries), str(settings.pytorch_init_tries)]
    return container | {"command": ["sh", "-c", _WAIT_FOR_DNS, INIT_CONTAINER, *arguments]}


def _awaited_role(placement: Placement[PyTorchJobSpec]) -> str:
    waits = placement.observed.settings.pytorch_init_image and placement.job.count("Worker")
    return "Master" if waits else ""


def _autoscaler(job: PyTorchJob) -> Iterator[DesiredChild]:
    elastic = job.spec.elastic_policy
    if elastic and elastic.metrics:
        low, high = _bounds(job, elastic)
        target = {"apiVersion": job.workload.api_version, "kind": job.workload.kind, "name": job.name}
        spec = {
            "scaleTargetRef": target,
            "minReplicas": low,
            "maxReplicas": high,
            "metrics": list(elastic.metrics),
        }
        yield DesiredChild.kept_current(
            AUTOSCALER, job.workload.child(AUTOSCALER, job.name, job.labels, spec)
        )


def _check(job: PyTorchJob) -> Iterator[Problem]:
    spec = job.spec
    elastic = spec.elastic_policy
    if "Master" in job.roles and job.count("Master") != 1:
        yield Problem(
            job.path("Master", "replicas"), "a job has exactly one Master", "use 1, and add Workers"
        )
    if "Worker" in job.roles and not job.count("Worker") and (elastic or "Master" not in job.roles):
        remedy = "only a job with a Master and no elasticPolicy can do without workers"
        yield Problem(job.path("Worker", "replicas"), "must be at least 1", remedy)
    if spec.nproc_per_node and not re.fullmatch(r"[1-9][0-9]{0,5}|[a-z]+", spec.nproc_per_node):
        remedy = 'write a count such as "2", or auto, cpu or gpu'
        yield Problem(("spec", "nprocPerNode"), "torchrun would not understand this", remedy)
    if elastic is not None:
        yield from _check_elastic(job, elastic)
    elif "Master" not in job.roles and job.size > 1:
        cause = "with no Master and no elasticPolicy, workers are told no address and no rank"
        remedy = "add one, unless they work alone"
        yield Problem(job.path("Worker"), cause, remedy, warning=True, reason="NoRendezvous")


def _check_elastic(job: PyTorchJob, elastic: ElasticPolicy) -> Iterator[Problem]:
    path = ("spec", "elasticPolicy")
    if "Worker" not in job.roles:
        yield Problem(path, "needs a Worker role, which holds the rendezvous", "add one")
    low, high = _bounds(job, elastic)
    if low > high:
        yield Problem((*path, "minReplicas"), "is above maxReplicas", f"use at most {high}")
    elif not elastic.metrics and 0 < job.size < low:
        cause = f"is above the {job.size} replicas, so the rendezvous cannot complete"
        remedy = "lower it, or add Workers"
        yield Problem((*path, "minReplicas"), cause, remedy, warning=True, reason="NoRendezvous")
    if elastic.n_proc_per_node:
        has_both = bool(job.spec.nproc_per_node)
        cause = "is set together with spec.nprocPerNode" if has_both else "is deprecated"
        remedy = "use only spec.nprocPerNode"
        yield Problem((*path, "nProcPerNode"), cause, remedy, warning=not has_both, reason="Deprecated")


_ROLES = "self.pytorchReplicaSpecs"

PYTORCH = Framework(
    kind="PyTorchJob",
    spec=PyTorchJobSpec,
    roles=("Master", "Worker"),
    main_container="pytorch",
    restart_policy="OnFailure",
    wiring=Wiring(
        port_name="pytorchjob-port",
        port=23456,
        wire=_wire,
        port_variables=["MASTER_PORT", "PET_MASTER_PORT"],
        awaited_role=_awaited_role,
    ),
    success=_success,
    check=_check,
    rules=(
        rule(
            f"!has({_ROLES}.Master) || {_ROLES}.Master.?replicas.orValue(1) == 1",
            "Master must have exactly 1 replica",
        ),
        rule(
            f"!has({_ROLES}.Worker) || {_ROLES}.Worker.?replicas.orValue(1) > 0"
            f" || (has({_ROLES}.Master) && !has(self.elasticPolicy))",
            "Worker must have at least 1 replica, unless there is a Master and no elasticPolicy",
        ),
        rule(f"!has(self.elasticPolicy) || has({_ROLES}.Worker)", "elasticPolicy needs a Worker role"),
        rule(
            "!has(self.nprocPerNode) || !self.?elasticPolicy.nProcPerNode.hasValue()",
            "set nprocPerNode or elasticPolicy.nProcPerNode, not both",
        ),
    ),
    scalable=True,
    extra_children=_autoscaler,
)
