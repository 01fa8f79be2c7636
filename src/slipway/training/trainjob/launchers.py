"""Makes one group of the nodes of a torch TrainJob whose command does not read torchrun's PET_ variables."""

import posixpath
import re
from itertools import pairwise

from slipway.kube.objects import Json
from slipway.training.gang.containers import env_entry

_STARTS_TORCHRUN = re.compile(r"\b(torchrun|torch\.distributed\.(run|launch)|tune run)\b")
# What `torch.distributed` reads, for one process on each node. A launcher sets its own for its processes.
_GROUP = {
    "MASTER_ADDR": "$(PET_MASTER_ADDR)",
    "MASTER_PORT": "$(PET_MASTER_PORT)",
    "WORLD_SIZE": "$(PET_NNODES)",
    "RANK": "$(PET_NODE_RANK)",
    "LOCAL_WORLD_SIZE": "1",
    "LOCAL_RANK": "0",
}


def join_nodes(main: Json, nodes: int, gpus_per_node: int) -> None:
    """Edit the trainer's container, which has the PET_ variables and the user's own already."""
    words = [*main.get("command", ()), *main.get("args", ())]
    if nodes == 1 or _STARTS_TORCHRUN.search(" ".join(words)):
        return
    # Whoever sets one of them has wired the nodes in a way of their own.
    if not any(entry["name"] in _GROUP for entry in main["env"]):
        main["env"] = [*main["env"], *(env_entry(name, value) for name, value in _GROUP.items())]
    if position := _after_accelerate_launch(words):
        # They go first, so that the user's own flags win.
        flags = [
            f"--num_machines={nodes}",
            f"--num_processes={nodes * max(gpus_per_node, 1)}",
            "--machine_rank=$(PET_NODE_RANK)",
            "--main_process_ip=$(PET_MASTER_ADDR)",
            "--main_process_port=$(PET_MASTER_PORT)",
            # Every node has its own launcher, where DeepSpeed's default would reach the others by ssh.
            "--deepspeed_multinode_launcher=standard",
        ]
        command = main.get("command", [])
        field = "command" if position <= len(command) else "args"
        if field == "args":
            position -= len(command)
        main[field] = [*main[field][:position], *flags, *main[field][position:]]


def _after_accelerate_launch(words: list[str]) -> int:
    """The position at which the flags of `accelerate launch` begin, or 0 if the command is another."""
    if words and posixpath.basename(words[0]) == "accelerate-launch":
        return 1
    for position, (first, second) in enumerate(pairwise(words), 2):
        pair = (posixpath.basename(first), second)
        if pair in (("accelerate", "launch"), ("-m", "accelerate.commands.launch")):
            return position
    return 0
