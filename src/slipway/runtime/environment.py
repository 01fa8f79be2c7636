"""The variables that PyTorch and transformers read when they are imported, set to suit a container."""

import getpass
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slipway.runtime import LoadError

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def prepare(model: str, tokenizer: str | None = None) -> None:
    """Set the variables. Call this before the libraries are imported."""
    if is_folder(model) and os.path.isdir(tokenizer or model):
        os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # PyTorch would start a thread for each core of the node, and the kernel would throttle them all.
    if (limit := cpu_limit()) and limit < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, int(limit))))
    try:
        getpass.getuser()
    except (KeyError, OSError):  # OpenShift's UIDs have no name, and PyTorch names a folder after the user.
        os.environ["USER"] = f"uid{os.getuid()}"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if "HF_HOME" not in os.environ and not can_write(cache):
        os.environ["HF_HOME"] = tempfile.mkdtemp(prefix="huggingface-")


def is_folder(model: str) -> bool:
    """True for a model's folder, False for a name on the hub. Anything else is refused."""
    if not os.path.isdir(model):
        if os.path.exists(model) or not HUB_NAME.fullmatch(model):
            raise LoadError(f"{model} is neither a folder nor a name on the Hugging Face hub")
        return False
    try:
        names = sorted(os.listdir(model))
    except OSError as error:
        raise LoadError(f"cannot read the model folder {model}: {error.strerror}") from error
    if not names:
        raise LoadError(f"the model folder {model} is empty")
    if "config.json" not in names and any(name.endswith(".gguf") for name in names):
        raise LoadError(f"the model in {model} is a GGUF file: serve it with the format gguf, on llama-cpp")
    if "config.json" not in names:
        raise LoadError(f"the model folder {model} has no config.json; it holds {', '.join(names[:5])}")
    return True


def can_write(folder: Path) -> bool:
    """Whether `folder` can be written to, or created."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return folder.is_absolute() and os.access(nearest, os.W_OK)


def cpu_limit(root: Path = Path("/")) -> float | None:
    """The tightest CPU quota, in cores, on this process's control group and those above it."""
    limits = []
    for group in control_groups(root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No quota reads as "max" in version 2 and as -1 in version 1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in files for word in (group / name).read_text().split())
                if quota > 0:
                    limits.append(quota / period)
    return min(limits, default=None)


def control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's CPU control group and of those above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))
