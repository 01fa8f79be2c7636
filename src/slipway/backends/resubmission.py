"""Saves what a local run was started with, less its Secrets, so that `resume` can start it again."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from slipway.errors import RejectedError, UserError
from slipway.kube.objects import Json, Workload
from slipway.local.run_choices import RunChoices
from slipway.local.run_log import open_file
from slipway.local.store import Run
from slipway.manifests.reader import Document
from slipway.registry.bundle import Bundle, gather
from slipway.registry.kinds import definition_of
from slipway.registry.summaries import summarize

_FILE = "submission.json"
# Of the kinds that are not Slipway's, those that a local run reads. Any other might hold a credential.
_SAVED_KINDS = (
    "ConfigMap",
    "PersistentVolumeClaim",
    "ServiceAccount",
    "HardwareProfile",
    "AcceleratorProfile",
)


class _Submission(msgspec.Struct, frozen=True):
    manifests: list[Json]
    choices: RunChoices
    # The names of the Secrets that came with it.
    secrets: list[str]


def save_submission(run: Run, workload: Workload, bundle: Bundle, choices: RunChoices) -> None:
    uid = workload.metadata.uid
    document = next(document for document, each in bundle.workloads if each.metadata.uid == uid)
    # The name may have been generated.
    identity = {"name": workload.metadata.name, "namespace": workload.metadata.namespace}
    manifests = [document.value | {"metadata": document.value["metadata"] | identity}]
    secrets = []
    for other in (document.value for document in bundle.others):
        metadata = {"namespace": bundle.namespace} | other["metadata"]
        if other["kind"] == "Secret":
            secrets.append(metadata.get("name", ""))
        elif other["kind"] in _SAVED_KINDS or definition_of(other):
            manifests.append(other | {"metadata": metadata})
    # A full disk stops no job, and nor does a path that is not Unicode. Such a run cannot be resumed.
    with suppress(OSError, UnicodeError):
        data = msgspec.json.encode(_Submission(manifests, choices, secrets), enc_hook=os.fspath)
        (run.folder / _FILE).write_bytes(data)


def load_submission(run: Run) -> tuple[Bundle, RunChoices]:
    workload = run.read()
    name = workload.metadata.name
    if (summary := summarize(workload)).settled:
        raise UserError(f"{name} has already {summary.state.lower()}; `slipway run` starts it anew")
    try:
        with open_file(run.folder / _FILE) as file:
            saved = msgspec.json.decode(file.read(), type=_Submission, dec_hook=_decode_path)
    except (OSError, ValueError):
        raise UserError(f"how {name} was started is not on record; repeat its `slipway run`") from None
    if saved.secrets:
        raise UserError(
            f"{name} was given the Secret {', '.join(saved.secrets)}, and no Secret is kept on disk; "
            "repeat its `slipway run`, which finds its claims as they were left"
        )
    documents = [Document(str(run.folder / _FILE), manifest, {(): 0}) for manifest in saved.manifests]
    bundle = gather(documents, [], None)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    return bundle, saved.choices


def _decode_path(_type: type, text: Any) -> Path:
    return Path(text)
