"""The grammar of the commands that set up a shell or an editor."""

import argparse
from collections.abc import Callable


def add_editor_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    summary = "print the script with which a shell completes commands"
    completion = command("completion", "completion:completion", summary, results="")
    completion.add_argument("shell", choices=["bash", "zsh", "fish"])
    command("schema", "schema:schema", "print a JSON Schema of the manifests, for editors", results="")
