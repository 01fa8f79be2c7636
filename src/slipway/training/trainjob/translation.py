"""A TrainJob as a gang, and the children that JobSet and the Job controller would have given it."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import partial

from slipway.api.jobset import ClaimPolicy, ClaimTemplate
from slipway.api.run_annotations import RETRIES
from slipway.api.trainer import NODE, TRAINER
from slipway.kube.objects import CLAIM, SERVICE, Json, RelatedObject, to_json
from slipway.kube.pods import DEFAULT_SCHEDULER
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import (
    DEFAULT_LINGER,
    Gang,
    Goal,
    LimitAction,
    Need,
    OnFailure,
    Reason,
    Replica,
    Role,
    RoleLimits,
)
from slipway.training.gang.pod_groups import QUEUE_ANNOTATION, VOLCANO, PodGroup, operators_scheduler
from slipway.training.gang.workload import pod_from
from slipway.training.kubeflow import torchrun
from slipway.training.trainjob import policies
from slipway.training.trainjob.layout import JOB_SET_PREFIX, LAUNCHER, Copy, Layout, Stage
from slipway.training.trainjob.runtime_checks import ACTIONS, JOB_FAILURES

_NEEDS = {"Complete": Need.ALL_SUCCEEDED, "Ready": Need.ALL_READY}
# TensorFlow's name for its parameter servers.
_PARAMETER_SERVERS = "ps"


def gang_of(layout: Layout) -> Gang:
    """Each copy of a replicated job becomes one role, with that job's limits."""
    job_set = layout.runtime.template.spec
    lead = layout.trainer or next(iter(layout.stages.values()))
    targets = dict.fromkeys(job_set.success_policy.target_replicated_jobs or layout.stages)
    goals = [goal for name in targets for goal in _goals(layout, name, Need.ALL_SUCCEEDED)]
    return Gang(
        [_role(layout, copy) for copy in layout.copies.values()],
        [goals] if job_set.success_policy.operator == "All" else [[goal] for goal in goals],
        # Every role has its own, so this one limits only the restarts that annotations ask for.
        retry_limit=_retry_limit(layout, lead),
        deadline_seconds=layout.spec.active_deadline_seconds,
        # Under Any the jobs race, and the runtime's author wants the losers stopped.
        linger_seconds=DEFAULT_LINGER if job_set.success_policy.operator == "All" else 0,
        suspended=layout.spec.suspend,
        max_restarts=job_set.failure_policy.max_restarts if job_set.failure_policy else 0,
        resumes=True,
    )


def _retry_limit(layout: Layout, stage: Stage) -> int | None:
    """A TrainJob has no field for this, so an annotation may overrule its runtime's for the trainer."""
    retries = layout.workload.metadata.annotations.get(RETRIES.key, "")
    if stage.step == TRAINER and re.fullmatch(RETRIES.pattern, retries):
        return int(retries)
    return stage.written.template.spec.backoff_limit


def _goals(layout: Layout, stage: str, need: Need) -> Iterator[Goal]:
    copies = range(layout.stages[stage].written.replicas)
    return (Goal(Copy(layout.stages[stage], number).role, need) for number in copies)


def _role(layout: Layout, copy: Copy) -> Role:
    stage = copy.stage
    job = stage.written.template.spec
    actions = {reason: _limit_action(layout, stage, reason) for reason in JOB_FAILURES}
    waits_for: list[Goal] = []
    for dependency in dict.fromkeys(stage.written.depends_on):
        waits_for += _goals(layout, dependency.name, _NEEDS[dependency.status])
    return Role(
        name=copy.role,
        pods=[layout.pod_name(stage.name, copy.number, index) for index in range(stage.count)],
        template=stage.template,
        main_container=stage.main,
        on_failure=OnFailure.REPLACE,
        waits_for=waits_for,
        pod_restart_policy=stage.template["spec"].get("restartPolicy") or "OnFailure",
        role_limits=RoleLimits(_retry_limit(layout, stage), job.active_deadline_seconds, actions),
        ends_by_itself=not _serves_the_others(layout, stage),
    )


def _serves_the_others(layout: Layout, stage: Stage) -> bool:
    """Whether it is there to take requests, as far as the runtime shows."""
    if layout.runtime.ml_policy.mpi and LAUNCHER in layout.stages and stage.name == NODE:
        return True
    return stage.name == _PARAMETER_SERVERS or stage.name in layout.awaited_until_ready


def _limit_action(layout: Layout, stage: Stage, reason: Reason) -> LimitAction:
    """The action of the first rule that matches. A rule's empty list matches everything."""
    policy = layout.runtime.template.spec.failure_policy
    if policy is None:
        return LimitAction.FAIL
    for rule in policy.rules:
        matches_reason = not rule.on_job_failure_reasons or reason in rule.on_job_failure_reasons
        matches_job = not rule.target_replicated_jobs or stage.name in rule.target_replicated_jobs
        if matches_reason and matches_job:
            return ACTIONS[rule.action]
    return LimitAction.RESTART


def pod_group(layout: Layout, gang: Gang, observed: Observed) -> PodGroup | None:
    """The job's PodGroup, if its runtime asks for one or the operator was told of a gang scheduler."""
    scheduler = _gang_scheduler(layout, observed)
    if not observed.backend.has_control_plane or not scheduler:
        return None
    policy = layout.runtime.pod_group_policy
    annotations = layout.workload.metadata.annotations | layout.annotations
    classes = (stage.template["spec"].get("priorityClassName", "") for stage in layout.stages.values())
    topology = policy.volcano.network_topology if policy.volcano else None
    group = PodGroup(
        layout.workload,
        scheduler,
        layout.labels,
        queue=annotations.get(QUEUE_ANNOTATION, ""),
        priority_class=next(filter(None, classes), ""),
        timeout_seconds=policy.coscheduling.schedule_timeout_seconds if policy.coscheduling else None,
        network_topology=to_json(topology) if topology else None,
    )
    return None if group.comes_too_late(gang, observed) else group


def _gang_scheduler(layout: Layout, observed: Observed) -> str:
    """The runtime's `podGroupPolicy` outranks the operator's flag. Empty if neither asks for a PodGroup."""
    policy = layout.runtime.pod_group_policy
    of_the_operator = operators_scheduler(observed)
    written = {stage.template["spec"].get("schedulerName") for stage in layout.stages.values()}
    if policy.volcano:
        return VOLCANO
    if policy.coscheduling:
        # The plugin may be built into the cluster's only scheduler.
        return DEFAULT_SCHEDULER if of_the_operator in ("", VOLCANO) else of_the_operator
    has_another_scheduler = any(name and name != of_the_operator for name in written)
    return "" if has_another_scheduler else of_the_operator


def support(layout: Layout, observed: Observed) -> Iterator[DesiredChild]:
    """The children that must exist before any pod."""
    job_set = layout.runtime.template.spec
    yield from policies.mpi_children(layout, observed)
    for policy in job_set.volume_claim_policies:
        for template in policy.templates:
            name = f"{template.metadata['name']}-{layout.name}"
            # A claim that outlives its job has no owner, and so is not among the children.
            retained = policy.retention_policy.when_deleted == "Retain"
            found = observed.lookup.find(CLAIM, layout.workload.metadata.namespace, name)
            if not (found and (retained or _was_kept(found, layout))):
                yield DesiredChild(CLAIM, name, partial(_claim, layout, name, policy, template))
    if job_set.network.enable_dns_hostnames:
        ready_or_not = {"publishNotReadyAddresses": job_set.network.publish_not_ready_addresses}
        spec = {"clusterIP": "None", "selector": layout.labels, **ready_or_not}
        yield DesiredChild(
            SERVICE,
            layout.subdomain,
            partial(layout.workload.child, SERVICE, layout.subdomain, layout.labels, spec),
        )


def _was_kept(claim: RelatedObject, layout: Layout) -> bool:
    """Whether `slipway delete` or `--replace` has taken the claim from a job of this name, to keep it."""
    return claim.metadata.controller is None and layout.labels.items() <= claim.metadata.labels.items()


def _claim(layout: Layout, name: str, policy: ClaimPolicy, template: ClaimTemplate) -> Json:
    written = template.metadata
    manifest = layout.workload.child(CLAIM, name, written.get("labels", {}) | layout.labels, template.spec)
    if "annotations" in written:
        manifest["metadata"]["annotations"] = written["annotations"]
    if policy.retention_policy.when_deleted == "Retain":
        del manifest["metadata"]["ownerReferences"]
    return manifest


def pod(
    layout: Layout,
    observed: Observed,
    gang: Gang,
    decision: Decision,
    group: PodGroup | None,
    replica: Replica,
) -> Json:
    """The manifest of one replica's pod."""
    copy = layout.copies[replica.role.name]
    attempt = decision.job_state.attempt
    template = policies.wired(layout, copy.stage, observed, attempt)
    if not observed.backend.reserves_resources:
        torchrun.share_cores(template["spec"])
    if layout.runtime.template.spec.network.enable_dns_hostnames:
        template["spec"] |= {"hostname": replica.name, "subdomain": layout.subdomain}
    if group:
        group.enrol(template)
    labels = _job_set_labels(layout, copy, decision.job_state.recovery.restarts)
    labels[policies.INDEX] = str(replica.number)
    metadata = template.setdefault("metadata", {})
    metadata["annotations"] = metadata.get("annotations", {}) | labels
    job_names = dict.fromkeys(
        ("batch.kubernetes.io/job-name", "job-name"), layout.job_name(copy.stage.name, copy.number)
    )
    return pod_from(template, layout.workload, gang, replica, attempt, labels | job_names)


def _job_set_labels(layout: Layout, copy: Copy, restarts: int) -> dict[str, str]:
    """What JobSet puts on a pod, both as labels and as annotations."""
    job = copy.stage.written
    metadata = layout.workload.metadata
    stages = list(layout.stages.values())
    group = [stage for stage in stages if stage.written.group_name == job.group_name]
    key = f"{metadata.namespace}/{layout.job_name(job.name, copy.number)}"
    labels = {
        "jobset-name": layout.name,
        "jobset-uid": metadata.uid,
        "replicatedjob-name": job.name,
        "replicatedjob-replicas": job.replicas,
        "job-index": copy.number,
        "job-key": hashlib.sha1(key.encode(), usedforsecurity=False).hexdigest(),
        "restart-attempt": restarts,
        "global-replicas": _count_copies(stages),
        "job-global-index": _count_copies(stages[: stages.index(copy.stage)]) + copy.number,
        "group-name": job.group_name,
        "group-replicas": _count_copies(group),
        "job-group-index": _count_copies(group[: group.index(copy.stage)]) + copy.number,
    }
    if layout.coordinator:
        labels["coordinator"] = layout.coordinator
    return {JOB_SET_PREFIX + name: str(value) for name, value in labels.items()}


def _count_copies(stages: Sequence[Stage]) -> int:
    return sum(stage.written.replicas for stage in stages)
