"""Keeps the last value of each metric in the status that ends a job, since its pods may go at once."""

import dataclasses
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from slipway.curves.final_values import final_values
from slipway.kube import katib
from slipway.kube.pods import Pod
from slipway.planning.evidence import SECONDS_TO_CAPTURE, Evidence, EvidenceWanted, LogRequest
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang
from slipway.training.gang.replicas import main_status


def with_final_metrics(
    decision: Decision, gang: Gang, pods: Mapping[str, Pod], evidence: Evidence | None
) -> Decision:
    """Ask for the ends of the logs, and once they are there, put their values into the decision."""
    if not (decision.transition and decision.phase.finished):
        return decision
    requests = _logs_with_metrics(gang, pods)
    logs = evidence.logs if evidence else {}
    texts: dict[str, list[str]] = {}
    for request in requests:
        texts.setdefault(request.pod, []).extend(line.text for line in logs.get(request) or ())
    job_state = replace(decision.job_state, final_metrics=final_values(texts))
    wanted = decision.evidence_wanted
    if unread := [request for request in requests if request not in logs]:
        wanted = wanted or EvidenceWanted((), is_settled=True)
        both = list(dict.fromkeys([*wanted.logs, *unread]))
        wanted = wanted._replace(logs=both, seconds=max(wanted.seconds, SECONDS_TO_CAPTURE))
    return dataclasses.replace(decision, job_state=job_state, evidence_wanted=wanted)


def _logs_with_metrics(gang: Gang, pods: Mapping[str, Pod]) -> list[LogRequest]:
    """Programs print on their first rank or, if they are pipelines, on their last. Older runs come first."""
    preparations = gang.preparations()
    replicas = [
        (role, pods[name])
        for role in gang.roles
        if role.ends_by_itself and role.name not in preparations
        for name in role.pods
        if name in pods
    ]
    requests = []
    for role, pod in replicas[:1] + replicas[1:][-1:]:
        main = main_status(role, pod)
        request = partial(LogRequest, pod.metadata.name, main.name, copier=katib.copier_of(pod))
        if main.state.running and main.last_state.terminated:
            # The job's end may have come just after a restart, before anything was printed again.
            requests.append(request(main.restart_count - 1, previous=True, ended=True))
        if main.state.running or main.state.terminated or main.last_state.terminated:
            requests.append(request(main.restart_count, ended=not main.state.running))
    return requests
