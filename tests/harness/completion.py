"""Asks `slipway` for completions, as the script of `slipway completion` does."""

import os
import tempfile
from pathlib import Path
from typing import Any

from tests.harness.commands import run


def completions(line: str, env: dict[str, str] | None = None, **options: Any) -> list[str]:
    """What Tab offers at the end of `line`. Nothing else may be printed."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "answer"
        request = {
            "_ARGCOMPLETE": "1",
            "_ARGCOMPLETE_STDOUT_FILENAME": str(answer),
            "COMP_LINE": line,
            "COMP_POINT": str(len(line)),
        }
        result = run("slipway", env={**(env or os.environ), **request}, timeout=30, **options)
        assert result.stdout + result.stderr == ""
        return sorted(answer.read_text().split())
