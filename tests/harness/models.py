"""Small real language models from the Hugging Face hub. The folders are shared: copy one to change it."""

import json
import shutil
import sys
from pathlib import Path

from tests.harness.cache import cached
from tests.harness.commands import run

GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# The repositories hold the same weights in several other formats too.
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json", "special_*.json"]

DOWNLOAD = """
import json, sys, huggingface_hub
print(huggingface_hub.snapshot_download(**json.loads(sys.argv[1])))
"""

# One exchange shows gpt2 the form of an answer, which a new line then ends.
CHAT_TEMPLATE = (
    "Q:\nWhat is the capital of Spain?\nA:\nThe capital of Spain is Madrid.\n"
    "{% for message in messages %}{{ 'A' if message.role == 'assistant' else 'Q' }}:\n"
    "{{ message.content }}\n{% endfor %}A:{{ '\\n' }}"
)
MAKE_CHATTY = """
import sys, torch, transformers
source, destination, template, context = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(source, model_max_length=int(context))
tokenizer.chat_template = template
tokenizer.save_pretrained(destination)
model = transformers.AutoModelForCausalLM.from_pretrained(source)
places = model.transformer.wpe.weight
places.data = torch.nn.functional.pad(places.data, (0, 0, 0, int(context) - len(places)))
model.config.n_positions = int(context)
model.generation_config.eos_token_id = [tokenizer.eos_token_id, *tokenizer.encode("\\n")]
model.save_pretrained(destination)
"""


def gpt2() -> Path:
    return model_folder(GPT2)


def chatty_gpt2() -> Path:
    """gpt2 with a chat template, and room for an answer that no test waits out.

    It stands in for SmolLM2, which not every mirror of the hub has.
    """
    source = gpt2()
    settings = (CHAT_TEMPLATE, "8192")

    def fill(folder: Path) -> None:
        run(sys.executable, "-c", MAKE_CHATTY, source, folder / "model", *settings, timeout=600)
        for file in (folder / "model").iterdir():
            file.chmod(0o644)

    return cached("chatty-gpt2", (source.parent.name, MAKE_CHATTY, settings), fill) / "model"


def smollm() -> Path:
    return model_folder(SMOLLM)


def minilm() -> Path:
    return model_folder(MINILM, [*FILES, "modules.json", "*sentence*.json", "1_Pooling/config.json"])


def model_folder(name: str, files: list[str] = FILES) -> Path:
    """A folder of plain files that anyone may read."""

    def fill(folder: Path) -> None:
        # In a child, because the download starts threads, which would stay behind in the host's network.
        arguments = {"repo_id": name, "allow_patterns": files, "cache_dir": str(folder / "hub")}
        snapshot = Path(run(sys.executable, "-c", DOWNLOAD, json.dumps(arguments)).stdout.strip())
        for link in filter(Path.is_symlink, snapshot.rglob("*")):
            file = folder / "model" / link.relative_to(snapshot)
            file.parent.mkdir(parents=True, exist_ok=True)
            link.resolve().rename(file).chmod(0o644)
        shutil.rmtree(folder / "hub")

    return cached(name.partition("/")[2].lower(), (name, files), fill) / "model"


def fill_hub_cache(hf_home: Path, source: Path) -> None:
    """Makes an HF_HOME from which any user can load `source` by the examples' name, with no network."""
    revision = "0" * 40
    repository = hf_home / "hub" / f"models--{SMOLLM.replace('/', '--')}"
    shutil.copytree(source, repository / "snapshots" / revision, dirs_exist_ok=True)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(revision)
    for path in (hf_home, *hf_home.rglob("*")):
        path.chmod(0o777 if path.is_dir() else 0o644)
