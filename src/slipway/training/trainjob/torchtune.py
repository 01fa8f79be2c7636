"""Completes the command `tune run` from the runtime's name and the job's size."""

from collections.abc import Iterator

from slipway.api.trainer import NODE
from slipway.errors import Problem, quoted
from slipway.planning.observed import Address
from slipway.training.trainjob.layout import Layout

_LARGEST = "llama3_3/70B"
_SMALL = ("llama3_2/1B", "llama3_2/3B")
_QWEN = "qwen2_5/1.5B"
_RUNTIMES_OWN = ("output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir")


def is_wanted(layout: Layout) -> bool:
    """Whether the job's command is the bare `tune run`, which asks to be completed."""
    uses_torch = bool(layout.runtime.ml_policy.torch and layout.trainer)
    return uses_torch and layout.spec.trainer.command == ("tune", "run")


def command(layout: Layout, rendezvous: Address) -> list[str]:
    """The whole command, with the recipe and the configuration that suit the job."""
    method = _method(layout)
    tuning = "full" if method == "full" else "lora"
    recipe = f"{tuning}_finetune_distributed"
    configuration = f"{_model(layout)}_{method}"
    if _has_one_device(layout):
        recipe = f"{tuning}_finetune_single_device"
        configuration += "_single_device"
    elif _nodes(layout) > 1:
        configuration += "_multinode"
    words = ["tune", "run"]
    if _has_several_processes(layout):
        words.append(f"--rdzv_endpoint={rendezvous}")
    return [*words, recipe, "--config", configuration, *_runtimes_settings(layout)]


def _has_several_processes(layout: Layout) -> bool:
    asked = layout.spec.trainer.num_proc_per_node
    per_node = asked if isinstance(asked, int) else layout.gpus_per_node
    return _nodes(layout) > 1 or per_node > 1


def _runtimes_settings(layout: Layout) -> list[str]:
    """The paths that the runtime's own command sets."""
    containers = layout.trainer.written.template.spec.template["spec"]["containers"] if layout.trainer else ()
    main = next(container for container in containers if container["name"] == NODE)
    return [word for word in main.get("command", ()) if word.partition("=")[0] in _RUNTIMES_OWN]


def check(layout: Layout) -> Iterator[Problem]:
    """Refuse the combinations for which torchtune ships no configuration."""
    model = _model(layout)
    method = _method(layout)
    nodes = _nodes(layout)
    path = ("spec", "trainer")
    if model not in (_LARGEST, _QWEN, *_SMALL):
        cause = "names no model that `tune run` has a configuration for"
        remedy = "use a runtime such as torchtune-llama3.2-1b, or write the whole command"
        yield Problem(("spec", "runtimeRef", "name"), cause, remedy)
    elif nodes > 1 and (model != _LARGEST or method != "full"):
        yield Problem(
            (*path, "numNodes"), f"torchtune has no {method} tuning of {model} on several nodes", "use 1"
        )
    elif method == "qlora" and model == _QWEN:
        yield Problem((*path, "args"), f"torchtune has no QLoRA for {model}", "leave model.quantize_base out")
    elif method == "qlora" and model in _SMALL and not _has_one_device(layout):
        yield Problem((*path, "resourcesPerNode"), f"QLoRA of {model} needs a single device", "ask for 1 GPU")
    for index, word in enumerate(layout.spec.trainer.args or ()):
        if (key := word.partition("=")[0]) in _RUNTIMES_OWN:
            yield Problem((*path, "args", index), f"{quoted(key)} is the runtime's to set", "remove it")


def _model(layout: Layout) -> str:
    """torchtune-llama3.2-1b is llama3_2/1B."""
    words = layout.spec.runtime_ref.name.split("-")
    return f"{words[1].replace('.', '_')}/{words[2].upper()}" if len(words) == 3 else ""


def _nodes(layout: Layout) -> int:
    return layout.trainer.count if layout.trainer else 1


def _has_one_device(layout: Layout) -> bool:
    return _nodes(layout) == 1 and 1 in (layout.spec.trainer.num_proc_per_node, layout.gpus_per_node)


def _method(layout: Layout) -> str:
    """Which way of tuning the job's arguments ask for: full, lora or qlora."""
    settings = {}
    for argument in layout.spec.trainer.args or ():
        key, _, value = argument.partition("=")
        settings[key] = value
    enabled = {key for key, value in settings.items() if value.strip().lower() == "true"}
    if "model.quantize_base" in enabled and "model.use_dora" not in enabled:
        return "qlora"
    return "lora" if "model.lora_attn_modules" in settings else "full"
