"""llama.cpp's programs, and models in its format."""

import platform
import sys
from pathlib import Path

from tests.harness import models
from tests.harness.cache import cached
from tests.harness.commands import run
from tests.harness.downloads import install_conda_packages

PACKAGE = "llama.cpp=9222"
WRITER = Path(__file__).with_name("write_gguf.py")

# "@", which opens a call in the template below.
CALL_TOKEN = "31"
END_TOKEN = "50256"
# llama-server learns from a template how its model writes a call of a tool.
TOOL_TEMPLATE = (
    "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}"
    "{% for message in messages %}[{{ message.role }}]\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    '@{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}END'
    "{% endfor %}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)


def programs() -> Path:
    """A folder with llama-server, llama-quantize and llama-gguf-split."""
    pins = (PACKAGE, platform.machine())
    return cached("llama-cpp", pins, lambda folder: install_conda_packages(folder, PACKAGE)) / "bin"


def tiny_model() -> Path:
    """A file with a random network, which writes nonsense unless a grammar binds it."""
    return _written("tiny-gguf", models.gpt2(), TOOL_TEMPLATE)


def smollm(quantization: str = "F32") -> Path:
    whole = _written("smollm-gguf", models.smollm())
    if quantization == "F32":
        return whole

    def fill(folder: Path) -> None:
        run(programs() / "llama-quantize", whole, folder / whole.name, quantization, timeout=600)

    return cached(f"smollm-{quantization.lower()}", (whole.parent.name, PACKAGE), fill) / whole.name


def _written(name: str, source: Path, *template: str) -> Path:
    def fill(folder: Path) -> None:
        # In a child, because NumPy starts threads, which would stay behind in the host's network.
        run(sys.executable, WRITER, source, folder / "model.gguf", *template, timeout=600)

    return cached(name, (source.parent.name, WRITER.read_text(), template), fill) / "model.gguf"
