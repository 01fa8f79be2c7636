"""A container whose references have all been followed: the same for either way of running it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from slipway.errors import FieldPath
from slipway.kube.objects import Json
from slipway.local.host import PodContext
from slipway.local.mounts import Mounts, PodFolders
from slipway.local.variables import Rewriter, expand, unchanged, variables_of


@dataclass(frozen=True)
class ResolvedContainer:
    """One container with the values of its variables, its words expanded, and a folder for each mount."""

    spec: Json
    # Where it is in the pod's spec.
    path: FieldPath
    variables: Mapping[str, str]
    # Empty if the image's entry point is to be used.
    command: list[str]
    args: list[str]
    mounts: Mounts


def resolve(
    context: PodContext,
    folders: PodFolders,
    container: Json,
    path: FieldPath,
    rewriter_for: Callable[[Mounts], Rewriter] = lambda mounts: unchanged,
) -> ResolvedContainer:
    """`rewriter_for` adapts what the user wrote to a runtime in which paths and names are not real."""
    # A mount's subPathExpr needs the variables, and paths in the variables need the mounts.
    # So the variables are resolved twice, the first time as they are written.
    mounts = folders.mount(container, variables_of(context, container, path, unchanged), path)
    rewrite = rewriter_for(mounts)
    variables = variables_of(context, container, path, rewrite)
    command = container.get("command", ())
    words = []
    previous_word = ""
    for word in (*command, *container.get("args", ())):
        words.append(expand(rewrite(word, previous_word), variables))
        previous_word = word
    return ResolvedContainer(container, path, variables, words[: len(command)], words[len(command) :], mounts)
