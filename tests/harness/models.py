"""Small real language models from the Hugging Face hub. The folders are shared: copy one to change it."""

import json
import shutil
import sys
from pathlib import Path

from tests.harness.cache import cached
from tests.harness.commands import run

GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The repositories hold the same weights in several other formats too.
FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json", "special_*.json"]

DOWNLOAD = """
import json, sys, huggingface_hub
print(huggingface_hub.snapshot_download(**json.loads(sys.argv[1])))
"""


def gpt2() -> Path:
    return model_folder(GPT2)


def smollm() -> Path:
    return model_folder(SMOLLM)


def model_folder(name: str) -> Path:
    """A folder of plain files that anyone may read."""

    def fill(folder: Path) -> None:
        # In a child, because the download starts threads, which would stay behind in the host's network.
        arguments = {"repo_id": name, "allow_patterns": FILES, "cache_dir": str(folder / "hub")}
        snapshot = Path(run(sys.executable, "-c", DOWNLOAD, json.dumps(arguments)).stdout.strip())
        (folder / "revision").write_text(snapshot.name)
        (folder / "model").mkdir()
        for link in snapshot.iterdir():
            link.resolve().rename(folder / "model" / link.name).chmod(0o644)
        shutil.rmtree(folder / "hub")

    return cached(name.partition("/")[2].lower(), (name, FILES), fill) / "model"


def fill_hub_cache(hf_home: Path, name: str = SMOLLM) -> None:
    """Makes `hf_home` an HF_HOME from which any user can load the model by name, with no network.

    The test must also ask for the model's fixture, which is what downloads it in time.
    """
    source = model_folder(name)
    revision = source.with_name("revision").read_text()
    repository = hf_home / "hub" / f"models--{name.replace('/', '--')}"
    shutil.copytree(source, repository / "snapshots" / revision, dirs_exist_ok=True)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(revision)
    for path in (hf_home, *hf_home.rglob("*")):
        path.chmod(0o777 if path.is_dir() else 0o644)
