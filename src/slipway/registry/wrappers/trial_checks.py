"""Whether Katib would find what it looks for in a trial's pods and status, as Slipway makes them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from slipway.api.trainer import TRAIN_JOB
from slipway.errors import Problem, quoted, suggest
from slipway.kube.objects import POD, Json, Workload
from slipway.planning.kind import Kind
from slipway.planning.observed import Observed
from slipway.registry.kinds import KINDS
from slipway.registry.wrappers.trial_parameters import TRIAL_TEMPLATE


class _Family(NamedTuple):
    """What differs between TrainJob and the kinds of kubeflow.org."""

    success: str
    # The conditions that are written, besides Failed and the one of success.
    other_conditions: tuple[str, ...]
    # Katib's default for primaryPodLabels.
    primary_labels: Mapping[str, str]
    # The label that tells the roles apart.
    role_label: str


_KUBEFLOW = _Family(
    "Succeeded",
    ("Created", "Running", "Restarting", "Suspended"),
    {"training.kubeflow.org/job-role": "master"},
    "training.kubeflow.org/replica-type",
)
_TRAINER = _Family(
    "Complete",
    ("Suspended",),
    {"jobset.sigs.k8s.io/replicatedjob-name": "node", "batch.kubernetes.io/job-completion-index": "0"},
    "jobset.sigs.k8s.io/replicatedjob-name",
)
_JOB_ROLE_LABEL = "training.kubeflow.org/job-role"
# Katib 0.19 has defaults for these kinds, and only in a trialSpec.
_KINDS_WITH_DEFAULTS = ("PyTorchJob", "TFJob", "XGBoostJob", "MPIJob", "TrainJob")
# The usual forms of a condition, which is a GJSON path. Any other is left to Katib.
_STATUS_FIELD = re.compile(r"status\.(?:\[@this\]\.#\(\s*)?(\w+)")
_CONDITION_TYPE = re.compile(r'status\.conditions\.#\(\s*type\s*==?\s*"?(\w+)"?\s*\)')
_IS_FALSE = re.compile(r'#\(\s*status\s*==?\s*"?False"?\s*\)')


def check_trial(experiment_spec: Json, trial: Workload, observed: Observed) -> Iterator[Problem]:
    """The paths of the problems are the experiment's."""
    kind = KINDS[trial.kind]
    if kind.long_running:
        cause = f"a trial must end, which no {trial.kind} does"
        yield Problem(TRIAL_TEMPLATE, cause, "use a job", warning=True)
        return
    written = experiment_spec["trialTemplate"]
    family = _TRAINER if trial.kind == TRAIN_JOB.kind else _KUBEFLOW
    has_defaults = "trialSpec" in written and trial.kind in _KINDS_WITH_DEFAULTS
    for field, wanted in (("successCondition", family.success), ("failureCondition", "Failed")):
        remedy = f'write status.conditions.#(type=="{wanted}")#|#(status=="True")#'
        if not written.get(field) and not has_defaults:
            yield Problem((*TRIAL_TEMPLATE, field), "is required, since Katib has no default here", remedy)
        elif cause := _why_wrong(written.get(field, ""), wanted, kind, family):
            yield Problem((*TRIAL_TEMPLATE, field), cause, remedy)

    problems = list(_check_container(written.get("primaryContainerName", ""), trial, observed))
    collector = experiment_spec.get("metricsCollectorSpec", {}).get("collector", {}).get("kind")
    labels = written.get("primaryPodLabels") or (family.primary_labels if has_defaults else {})
    if labels and collector != "Push":
        problems += _check_labels(
            labels, trial, observed, family, is_default="primaryPodLabels" not in written
        )
    for problem in problems:
        # The cluster's runtime may differ from the one that is known here.
        yield replace(problem, warning=True) if family is _TRAINER else problem


def _why_wrong(condition: str, wanted: str, kind: Kind, family: _Family) -> str:
    name = kind.resource.kind
    status_fields = kind.schema()["properties"]["status"]["properties"]
    if (found := _STATUS_FIELD.match(condition)) and found[1] not in status_fields:
        return f"would never hold, since the status of this {name} has no field {quoted(found[1])}"
    found = _CONDITION_TYPE.match(condition)
    if not found or found[1] in family.other_conditions:
        return ""
    if found[1] not in (family.success, "Failed"):
        return f"would never hold, since this {name} gets no condition {quoted(found[1])}"
    if _IS_FALSE.search(condition):
        return f"would never hold, since the condition {found[1]} is only ever True"
    return "" if found[1] == wanted else f"would hold when the job has the condition {found[1]}"


def _check_container(name: str, trial: Workload, observed: Observed) -> Iterator[Problem]:
    path = (*TRIAL_TEMPLATE, "primaryContainerName")
    templates = [each for each in KINDS[trial.kind].templates(trial, observed) if each.replicas]
    names_by_pod = [[container["name"] for container in each.spec["containers"]] for each in templates]
    lacking = [names for names in names_by_pod if name not in names]
    choices = dict.fromkeys(each for names in names_by_pod for each in names)
    if not name:
        yield Problem(path, "is required", suggest(name, choices))
    elif name not in choices:
        yield Problem(
            path, f"no pod of this {trial.kind} has a container {quoted(name)}", suggest(name, choices)
        )
    elif lacking:
        cause = f"Katib 0.19 refuses every pod that has no {quoted(name)}, such as the one of {lacking[0][0]}"
        yield Problem(path, cause, "give each pod a container of that name", warning=True)


def _check_labels(
    wanted: Mapping[str, str], trial: Workload, observed: Observed, family: _Family, *, is_default: bool
) -> Iterator[Problem]:
    roles: dict[str, None] = {}
    for labels in _pod_labels(trial, observed):
        if wanted.items() <= labels.items():
            return
        key = family.role_label if family.role_label in labels else _JOB_ROLE_LABEL
        roles[f"{{{key}: {labels.get(key)}}}"] = None
    if roles:
        subject = ", ".join(f"{key}={value}" for key, value in wanted.items())
        if is_default:
            subject += ", which is Katib's default"
        cause = f"no pod of this {trial.kind} has {subject}, so no metric would be collected"
        yield Problem((*TRIAL_TEMPLATE, "primaryPodLabels"), cause, f"write {' or '.join(roles)}")


def _pod_labels(trial: Workload, observed: Observed) -> Iterator[Mapping[str, str]]:
    """The labels of each pod that the planner makes. A job that waits to be resumed has none."""
    for child in KINDS[trial.kind].plan(trial, observed).children or ():
        if child.resource == POD and child.build:
            yield child.build()["metadata"]["labels"]
