"""What each `mlPolicy` adds to a TrainJob's pods."""

from collections.abc import Iterator, Mapping

from slipway.api.trainer import DATASET, MODEL, NODE, TRAINER, MpiPolicy
from slipway.kube.merging import merge
from slipway.kube.objects import CONFIG_MAP, Json
from slipway.kube.rules import containers_of
from slipway.planning.observed import Address, Observed
from slipway.planning.plan import DesiredChild
from slipway.planning.settings import CLUSTER, Capabilities
from slipway.training.gang.containers import env_entry, keep_last_words
from slipway.training.gang.workload import copy_of
from slipway.training.kubeflow.restricted import restrict
from slipway.training.kubeflow.workdir import add_workdir
from slipway.training.mpi import launching
from slipway.training.trainjob import launchers, torchtune
from slipway.training.trainjob.layout import LAUNCHER, Layout, Stage

INDEX = "batch.kubernetes.io/job-completion-index"
PORT = 29500
OWN_INDEX = {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}
_KEY_MODES = {"id_rsa": 0o640, "id_rsa.pub": 0o644, "authorized_keys": 0o644}


def initializer_command(step: str) -> list[str]:
    """The command that runs Slipway's own initializer for a dataset or a model."""
    what = step.removesuffix("-initializer")
    return ["python", "-m", "slipway.storage.initializer", what, f"/workspace/{what}"]


def wired(layout: Layout, stage: Stage, observed: Observed, attempt: int) -> Json:
    """The template that all of a stage's pods share, with what they need to find each other."""
    policy = layout.runtime.ml_policy
    backend = observed.backend
    idle = not backend.has_pod_network and policy.mpi and stage.name == NODE and LAUNCHER in layout.stages
    template = copy_of(launching.idling(stage.template, stage.main) if idle else stage.template)
    pod = template["spec"]
    main = stage.main_container(pod)
    if policy.mpi:
        _wire_mpi(layout, policy.mpi, stage, pod, one_host=not backend.has_pod_network)
    elif (policy.torch or policy.jax or policy.xgboost) and layout.trainer:
        lead = layout.pod_name(layout.trainer.name)
        address = observed.peers.address(lead, f"{lead}.{layout.subdomain}", PORT, attempt)
        _wire_framework(layout, stage, pod, address, backend)
    if layout.trains(stage.written) and layout.spec.trainer.env:
        main |= merge({"env": main.get("env", [])}, {"env": list(layout.spec.trainer.env)})
    if policy.torch and stage.step == TRAINER and not torchtune.is_wanted(layout):
        launchers.join_nodes(main, stage.count, layout.gpus_per_node)
    if not backend.runs_images and stage.step in (DATASET, MODEL) and not main.get("command"):
        # The image's own program is not on this machine, and ours reads the same variables.
        main["command"] = initializer_command(stage.step)
    for _, container in containers_of(pod):
        if all(variable["name"] != "JOB_COMPLETION_INDEX" for variable in container.get("env", ())):
            _set_env(container, {"JOB_COMPLETION_INDEX": OWN_INDEX})
    keep_last_words(main)
    if stage.step not in (DATASET, MODEL):
        add_workdir(pod, stage.main, layout.workload, observed.settings)
    restrict(pod, layout.workload)
    return template


def reserved_names(layout: Layout) -> set[str]:
    """The variables that the runtime's policy sets, and that a TrainJob therefore may not."""
    policy = layout.runtime.ml_policy
    if policy.mpi:
        return {
            name for name in launching.launcher_env("OpenMPI", 1, one_host=False) if name.startswith("OMPI")
        }
    return set(_variables(layout, Address("", 0)))


def mpi_children(layout: Layout, observed: Observed) -> Iterator[DesiredChild]:
    """The hostfile and the SSH keys, if the runtime has the mpi policy."""
    if (policy := layout.runtime.ml_policy.mpi) is None:
        return
    hosts = [
        f"{layout.pod_name(stage.name, number, index)}.{layout.subdomain}"
        for stage, number in layout.copies.values()
        if stage.name == NODE or (stage.name == LAUNCHER and policy.run_launcher_as_node)
        for index in range(stage.count)
    ]
    slots = _slots(layout, policy)
    if observed.backend.has_pod_network:
        text = launching.hostfile(hosts, slots)
    else:
        text = launching.hostfile(["localhost"], slots * len(hosts))
    manifest = layout.workload.child(
        CONFIG_MAP, f"{layout.name}-mpi-hostfile", layout.labels, data={"hostfile": text}
    )
    yield DesiredChild.kept_current(CONFIG_MAP, manifest)
    yield launching.keys(layout.workload, f"{layout.name}-mpi-ssh-auth", layout.labels, observed)


def _variables(layout: Layout, lead: Address, backend: Capabilities = CLUSTER) -> dict[str, object]:
    policy = layout.runtime.ml_policy
    nodes = layout.trainer.count if layout.trainer else 1
    if policy.torch:
        processes = _processes(layout, backend)
        env = {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": processes, "PET_NODE_RANK": OWN_INDEX}
        return env | {"PET_MASTER_ADDR": lead.host, "PET_MASTER_PORT": lead.port}
    if policy.jax:
        return {"JAX_NUM_PROCESSES": nodes, "JAX_PROCESS_ID": OWN_INDEX, "JAX_COORDINATOR_ADDRESS": lead}
    if policy.xgboost:
        env = {"DMLC_TRACKER_URI": lead.host, "DMLC_TRACKER_PORT": lead.port, "DMLC_TASK_ID": OWN_INDEX}
        return env | {"DMLC_NUM_WORKER": nodes * max(layout.gpus_per_node, 1)}
    return {}


def _processes(layout: Layout, backend: Capabilities) -> object:
    """What torchrun is told about how many processes each node runs."""
    torch = layout.runtime.ml_policy.torch
    asked = layout.spec.trainer.num_proc_per_node or (torch and torch.num_proc_per_node) or "auto"
    if not backend.reserves_resources:
        # The request describes a cluster's node, and not this machine. See `torchrun.share_cores`.
        return asked
    by_cores = asked == "cpu" or (asked == "auto" and not layout.gpus_per_node)
    # Left to itself, torchrun would count the cores of the whole machine.
    return layout.cores_per_node if by_cores else asked


def _wire_framework(layout: Layout, stage: Stage, pod: Json, lead: Address, backend: Capabilities) -> None:
    env = _variables(layout, lead, backend)
    policy = layout.runtime.ml_policy
    targets = policy.torch.env_injection.targets if policy.torch else ()
    injected = {
        name for target in targets if target.job_name == stage.name for name in target.container_names
    }
    for _, container in containers_of(pod):
        if container["name"] in injected:
            _set_env(container, env)
    if stage.step != TRAINER:
        return
    main = stage.main_container(pod)
    if torchtune.is_wanted(layout):
        main["command"] = torchtune.command(layout, lead)
        del env["PET_MASTER_ADDR"], env["PET_MASTER_PORT"]
    if policy.jax and not backend.has_pod_network:
        # Otherwise the coordinator listens on every interface.
        env["JAX_COORDINATOR_BIND_ADDRESS"] = lead
    _set_env(main, env)
    if all(port["containerPort"] != PORT for port in main.get("ports", ())):
        main["ports"] = [*main.get("ports", ()), {"containerPort": PORT}]


def _slots(layout: Layout, policy: MpiPolicy) -> int:
    """How many MPI ranks each node runs."""
    asked = str(layout.spec.trainer.num_proc_per_node)
    if asked.isdecimal():
        return int(asked)
    return max(layout.gpus_per_node, 1) if policy.num_proc_per_node == 1 else policy.num_proc_per_node


def _wire_mpi(layout: Layout, policy: MpiPolicy, stage: Stage, pod: Json, *, one_host: bool) -> None:
    main = stage.main_container(pod)
    if stage.name in (NODE, LAUNCHER) and not one_host:
        secret = f"{layout.name}-mpi-ssh-auth"
        launching.mount_keys(pod, main, "mpi-ssh-auth", secret, policy.ssh_auth_mount_path, _KEY_MODES)
    if stage.name == LAUNCHER:
        hosts = launching.config_volume("mpi-hostfile", f"{layout.name}-mpi-hostfile", "hostfile")
        if one_host:
            # A local run checks its templates before it has made the ConfigMap.
            hosts["configMap"]["optional"] = True
        launching.mount(pod, main, hosts, launching.CONFIG_FOLDER)
        _set_env(main, launching.launcher_env("OpenMPI", _slots(layout, policy), one_host=one_host))


def _set_env(container: Json, variables: Mapping[str, object]) -> None:
    """Add variables. One of the same name is replaced in place, so that later ones can refer to it."""
    entries = [env_entry(name, value) for name, value in variables.items()]
    container |= merge({"env": container.get("env", [])}, {"env": entries})
