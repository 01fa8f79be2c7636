"""Hostfiles, keys and variables by which mpirun finds and reaches its workers."""

import base64
from collections.abc import Iterable, Mapping
from functools import partial

from slipway.kube.merging import PROBES
from slipway.kube.objects import SECRET, Json, Workload
from slipway.planning.hints import IDLE_VARIABLE
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.containers import env_entry

CONFIG_FOLDER = "/etc/mpi"
HOSTFILE = f"{CONFIG_FOLDER}/hostfile"
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
_WAIT_FOR_A_YEAR = ("sleep", "31536000")
_IDLE_NOTE = "MPI workers only wait, whatever their command: mpirun starts every rank here"
_PATIENT_SSH = "-o ConnectionAttempts=10"
_KEY_FILES = {"id_rsa": "ssh-privatekey", "id_rsa.pub": "ssh-publickey", "authorized_keys": "ssh-publickey"}

# Open MPI 5 reads only the names that begin with PRTE.
OPEN_MPI_HOSTFILE = {"OMPI_MCA_orte_default_hostfile": HOSTFILE, "PRTE_MCA_prte_default_hostfile": HOSTFILE}
# There may be more ranks than cores.
_UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}


def hostfile(hosts: Iterable[str], slots: int, implementation: str = "OpenMPI") -> str:
    separator = " slots=" if implementation == "OpenMPI" else ":"
    return "".join(f"{host}{separator}{slots}\n" for host in hosts)


def launcher_env(implementation: str, slots: int, *, one_host: bool) -> dict[str, object]:
    """The variables that lead an implementation's mpirun to the hostfile, and tell it how to use ssh."""
    if implementation == "Intel":
        return {
            "I_MPI_HYDRA_HOST_FILE": HOSTFILE,
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": _PATIENT_SSH,
            "I_MPI_PERHOST": slots,
        }
    if implementation == "MPICH":
        return {"HYDRA_HOST_FILE": HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": _PATIENT_SSH}
    if one_host:
        return {**OPEN_MPI_HOSTFILE, **_UNBOUND}
    return {
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        **OPEN_MPI_HOSTFILE,
        "OMPI_MCA_plm_rsh_args": _PATIENT_SSH,
        "OMPI_MCA_orte_set_default_slots": slots,
        "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
        "PRTE_MCA_plm_ssh_args": _PATIENT_SSH,
    }


def mount(pod: Json, container: Json, volume: Json, folder: str) -> None:
    """Add a volume to the pod, and mount it in the container."""
    pod["volumes"] = [*pod.get("volumes", ()), volume]
    container["volumeMounts"] = [
        *container.get("volumeMounts", ()),
        {"name": volume["name"], "mountPath": folder},
    ]


def config_volume(name: str, config_map: str, *files: str) -> Json:
    items = [{"key": file, "path": file, "mode": 0o555 if file.endswith(".sh") else 0o444} for file in files]
    return {"name": name, "configMap": {"name": config_map, "items": items}}


def mount_keys(
    pod: Json, container: Json, name: str, secret: str, folder: str, modes: Mapping[str, int]
) -> None:
    """Mount the SSH keys. `modes` apply for a user other than root, who could not read root's files."""
    is_for_root = folder.rstrip("/") == "/root/.ssh"
    items: list[Json] = [{"key": key, "path": path} for path, key in _KEY_FILES.items()]
    source: Json = {"secretName": secret, "items": items}
    if is_for_root:
        # ssh refuses a key that its user owns and others can read.
        source["defaultMode"] = 0o600
    else:
        for item in items:
            if item["path"] in modes:
                item["mode"] = modes[item["path"]]
    mount(pod, container, {"name": name, "secret": source}, folder)


def keys(workload: Workload, name: str, labels: dict[str, str], observed: Observed) -> DesiredChild:
    """The Secret with the job's SSH keys. It is never rewritten, since running pods hold the keys."""
    return DesiredChild(SECRET, name, partial(_secret, workload, name, labels, observed))


def _secret(workload: Workload, name: str, labels: dict[str, str], observed: Observed) -> Json:
    private, public = (base64.b64encode(key).decode() for key in observed.new_keys())
    data = {"ssh-privatekey": private, "ssh-publickey": public}
    return workload.child(SECRET, name, labels, type="kubernetes.io/ssh-auth", immutable=True, data=data)


def idling(template: Json, main: str) -> Json:
    """A worker's template for one machine. There mpirun starts every rank itself, so no sshd is needed."""
    containers = []
    for container in template["spec"]["containers"]:
        containers.append(_idle_container(container) if container["name"] == main else container)
    return template | {"spec": template["spec"] | {"containers": containers}}


def _idle_container(container: Json) -> Json:
    idle = {key: value for key, value in container.items() if key not in (*PROBES, "args")}
    idle["command"] = list(_WAIT_FOR_A_YEAR)
    idle["env"] = [*container.get("env", ()), env_entry(IDLE_VARIABLE, _IDLE_NOTE)]
    return idle
