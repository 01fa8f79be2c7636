"""The flags that several commands share, as typed records. Each command's own are beside that command."""

from argparse import Namespace
from dataclasses import dataclass, fields
from typing import Self


@dataclass(frozen=True)
class CommandOptions:
    """The flags that every command has. A command's options extend this with a field for each argument.

    A field has the name under which argparse stores that argument.
    """

    namespace: str | None
    context: str | None
    kubeconfig: str | None

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> Self:
        return cls(**{field.name: getattr(arguments, field.name) for field in fields(cls)})

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.context or self.kubeconfig)


@dataclass(frozen=True)
class FileOptions(CommandOptions):
    """The options of a command that reads manifests and prints a result."""

    files: list[str]
    output: str
