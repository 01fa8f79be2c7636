"""Real manifests, read in place from a folder beside the checkout that not every machine has."""

from pathlib import Path

import pytest

from slipway.registry.kinds import KINDS
from tests.harness import CHECKOUT

CORPUS = CHECKOUT.parent / "shared" / "corpus"
ABSENT = "there is no manifest corpus beside the checkout"


def corpus_files(*folders: str) -> list[Path]:
    """The manifests under the named folders (or all), for parametrising. Empty when there is no corpus."""
    if not CORPUS.is_dir():
        return []
    files: list[Path] = []
    for folder in folders or (".",):
        found = [path for path in (CORPUS / folder).rglob("*") if path.suffix in {".yaml", ".yml", ".json"}]
        if not found:
            raise FileNotFoundError(f"the corpus has no manifests in {folder}")
        files += sorted(found)
    return files


def corpus_file(name: str) -> Path:
    """One manifest. Skips the calling test when there is no corpus."""
    if not CORPUS.is_dir():
        pytest.skip(ABSENT)
    return CORPUS / name


def job_files() -> list[Path]:
    """Those of every kind of job in the group kubeflow.org."""
    return corpus_files(
        *(name.lower() for name, kind in KINDS.items() if kind.resource.group == "kubeflow.org")
    )
