"""XGBoostJob, which LightGBM's users write too."""

from collections.abc import Iterator

from slipway.api.kubeflow import XGBoostJobSpec
from slipway.errors import Problem
from slipway.kube.crds import rule
from slipway.kube.objects import Json
from slipway.training.gang.containers import add_env
from slipway.training.gang.model import Replica
from slipway.training.kubeflow.framework import Framework, Job, Placement, Wiring


def _wire(pod: Json, placement: Placement[XGBoostJobSpec], replica: Replica) -> None:
    job = placement.job
    host, port = placement.address("Master", 0)
    # Rank 0 is the Master's.
    rank = replica.number + 1 if replica.role.name == "Worker" else replica.number
    env = {
        "MASTER_PORT": port,
        "MASTER_ADDR": host,
        "WORLD_SIZE": job.size,
        "RANK": rank,
        "PYTHONUNBUFFERED": 1,
    }
    if workers := [placement.address("Worker", number) for number in range(job.count("Worker"))]:
        env |= {"WORKER_PORT": workers[0].port, "WORKER_ADDRS": ",".join(worker.host for worker in workers)}
    for container in pod["containers"]:
        add_env(container, env)


def _check(job: Job[XGBoostJobSpec]) -> Iterator[Problem]:
    if job.count("Master") != 1:
        yield Problem(
            job.path("Master"), "a job has exactly one Master, which tracks the others", "give it 1 replica"
        )


_MASTER = "self.xgbReplicaSpecs.Master"

XGBOOST = Framework(
    kind="XGBoostJob",
    spec=XGBoostJobSpec,
    roles=("Master", "Worker"),
    main_container="xgboost",
    restart_policy="Never",
    wiring=Wiring(port_name="xgboostjob-port", port=9999, wire=_wire, port_variables=["MASTER_PORT"]),
    check=_check,
    rules=(
        rule(f"has({_MASTER}) && {_MASTER}.?replicas.orValue(1) == 1", "Master must have exactly 1 replica"),
    ),
)
