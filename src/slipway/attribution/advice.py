"""One line of advice for each common cause."""

import re

HOST_MEMORY = "Raise the container's memory limit, or use a smaller batch or fewer data loader workers."
KILLED = "SIGKILL most often means that memory ran out. Check the container's memory limit and its node."
FINISHED_EARLY = "It finished while its peers still needed it. Every rank must run the same collectives."

# The first that matches is given: a full /dev/shm is also reported as a full disk, or as a lack of memory.
_ADVICE = [
    (re.compile(pattern), advice)
    for pattern, advice in (
        (
            r"duplicate gpu detected",
            "Two ranks use one GPU. Start one process for each GPU, and have each call"
            " torch.cuda.set_device with its LOCAL_RANK.",
        ),
        (
            r"invalid device ordinal",
            "A rank asked for a GPU that its container lacks. Start one process for each GPU, and pick"
            " the device by LOCAL_RANK.",
        ),
        (
            r"insufficient shared memory|out of shared memory|unable to allocate shared memory"
            r"|unable to (?:write to|resize) file </torch_|(?:creating|extend).{0,40}/dev/shm"
            r"|/dev/shm.{0,200}no space left|no space left.{0,40}/dev/shm",
            "/dev/shm is too small. Mount an emptyDir with `medium: Memory` there, or use fewer data"
            " loader workers.",
        ),
        (
            r"(?:cuda|hip|xpu|mps backend)(?: error:| failure \d{1,3})? '?out of memory"
            r"|cuda_error_out_of_memory|cublas_status_alloc_failed|oom when allocating.{0,200}gpu"
            r"|resource_exhausted: out of memory while trying",
            "The GPU ran out of memory. Use a smaller batch, gradient checkpointing or lower precision,"
            " or shard the model.",
        ),
        (
            r"(?<!outof)memoryerror|can(?:no|')t allocate memory|std::bad_alloc|not enough memory"
            r"|oom when allocating.{0,200}cpu",
            HOST_MEMORY,
        ),
        (r"(?:killed by|with) (?:signal:? |<signals\.)?(?:sigkill|killed)|^killed$|\d killed  ", KILLED),
        (
            r"no space left on device|disk quota exceeded|pytorchstreamwriter failed writing"
            r"|inline_container\.cc.{0,20}unexpected pos",
            "A disk seems to be full. Write to a larger volume, or keep fewer checkpoints.",
        ),
        (
            r"no module named",
            "A module is missing. Install it in the image, or locally in the environment that runs Slipway.",
        ),
        (
            r"cannot open shared object file",
            "A shared library is missing. Install it in the image, or add its folder to LD_LIBRARY_PATH.",
        ),
        (
            r"command not found|: not found$",
            "A program is missing. Install it in the image, or check its name and PATH.",
        ),
        (
            r"no such file or directory|filenotfounderror",
            "A file is missing. Check its path, the working directory, and that its volume is mounted.",
        ),
    )
]


def advice_for(error: str) -> str:
    words = error[:1000].lower()
    return next((advice for pattern, advice in _ADVICE if pattern.search(words)), "")
