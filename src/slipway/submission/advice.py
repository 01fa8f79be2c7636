"""Notes on what a request will do that its author may not expect."""

import posixpath
from collections.abc import Iterator

from slipway.planning.archives import is_python
from slipway.submission.command_job import DEFAULT_RUNTIME, ClaimMount
from slipway.submission.request import RunRequest


def notes_on(request: RunRequest) -> Iterator[str]:
    yield from _where_results_go(request)
    if _starts_no_launcher(request):
        program = posixpath.basename(request.command[0])
        yield (
            f"each of the {request.nodes} nodes runs {program} once, with RANK, WORLD_SIZE and MASTER_ADDR; "
            "a program that joins no process group trains alone on each, and torchrun is needed "
            "for several GPUs on a node"
        )
    if request.pip and not request.cluster:
        yield "--pip installs into a folder in .slipway/claims/, and leaves your own environment as it is"


def _where_results_go(request: RunRequest) -> Iterator[str]:
    mounts = [ClaimMount.parse(text) for text in request.mount]
    if not request.cluster:
        for mount in mounts:
            if not mount.path.is_absolute():
                yield f"the folder is used in place, so its own {mount.path}/ stands in for {mount.claim}"
    elif request.files and request.workdir:
        yield "each pod has its own copy of the folder, which is lost with it; write checkpoints to a claim"
    elif mounts:
        kept = " and ".join(f"{mount.path}/" for mount in mounts)
        yield f"only what the job writes in {kept} outlasts its pods"
    elif not request.files:
        yield (
            "each pod has its own copy of the folder, and what it writes there is lost when it ends; "
            "to keep out/, add --mount CLAIM:out"
        )


def _starts_no_launcher(request: RunRequest) -> bool:
    if request.files or (request.nodes or 1) == 1 or request.runtime not in (None, DEFAULT_RUNTIME):
        return False
    return is_python(request.command[0]) and not any(
        word.startswith(("torch.distributed.", "accelerate.commands.")) for word in request.command
    )
