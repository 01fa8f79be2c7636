"""The rules for a runtime. A field of a JobSet or a Job that is not honoured is refused by name."""

from collections.abc import Collection, Iterable, Iterator

import msgspec

from slipway.api.jobset import (
    BatchJobSpec,
    FailurePolicy,
    FailureRule,
    JobSetSpec,
    LabelsAndAnnotations,
    ReplicatedJob,
)
from slipway.api.trainer import DATASET, MODEL, NODE, STEP_LABEL, TRAINER, RuntimeSpec, TorchPolicy
from slipway.errors import FieldPath, Problem, closest, quoted, suggest
from slipway.kube.objects import Json, Record
from slipway.kube.rules import UNKNOWN_VOLUME, check_label_name, check_pod_spec, containers_of
from slipway.training.gang.checks import check_template_metadata
from slipway.training.gang.model import LimitAction, Reason
from slipway.training.gang.pod_groups import QUEUE_ANNOTATION
from slipway.training.trainjob.layout import container_for, step_of

ACTIONS = {
    "FailJobSet": LimitAction.FAIL,
    "RestartJobSet": LimitAction.RESTART,
    "RestartJobSetAndIgnoreMaxRestarts": LimitAction.RESTART_UNCOUNTED,
}
JOB_FAILURES = (Reason.RETRIES, Reason.DEADLINE)
# Each may wait for all the others, so planning grows with the square of this.
MAX_JOBS = 256
_JOB_SET = ("spec", "template", "spec")
_NOT_HONOURED = "is not honoured, since Slipway runs the pods itself, with no JobSet and no Job"
# For fields that are not honoured, what to do instead.
_INSTEAD = {
    "podFailurePolicy": "remove it; evictions already cost no retry",
    "backoffLimitPerIndex": "use backoffLimit",
    "maxFailedIndexes": "use backoffLimit",
    "successPolicy": "use the JobSet's successPolicy",
    "onJobFailureMessagePatterns": "use onJobFailureReasons",
    "startupPolicyOrder": "use dependsOn",
}
_PLACEMENT = ("alpha.jobset.sigs.k8s.io/exclusive-topology", "alpha.jobset.sigs.k8s.io/node-selector")


def check_runtime(written: Json) -> Iterator[Problem]:
    spec = msgspec.convert(written, RuntimeSpec)
    raw = written.get("template", {}).get("spec", {})
    job_set = spec.template.spec
    names = [job.name for job in spec.template.spec.replicated_jobs]
    yield from check_job_set_metadata(spec.template.metadata, ("spec", "template", "metadata"))
    yield from _refuse_other_fields(raw, JobSetSpec, _JOB_SET)
    if not names:
        yield Problem((*_JOB_SET, "replicatedJobs"), "has no job", "add one")
    if (copies := sum(job.replicas for job in job_set.replicated_jobs)) > MAX_JOBS:
        cause = f"{copies} jobs is past the limit of {MAX_JOBS}"
        yield Problem(
            (*_JOB_SET, "replicatedJobs"), cause, "use fewer `replicas`, each with more `parallelism`"
        )
    for index, job in enumerate(job_set.replicated_jobs):
        path: FieldPath = (*_JOB_SET, "replicatedJobs", index)
        yield from _check_job(job, raw["replicatedJobs"][index], job_set.replicated_jobs[:index], path)
    yield from _check_honoured(
        job_set.startup_policy.startup_policy_order,
        ["AnyOrder"],
        (*_JOB_SET, "startupPolicy", "startupPolicyOrder"),
    )
    yield from _check_job_names(
        job_set.success_policy.target_replicated_jobs,
        names,
        (*_JOB_SET, "successPolicy", "targetReplicatedJobs"),
    )
    if job_set.failure_policy:
        yield from _check_failure_policy(job_set.failure_policy, raw["failurePolicy"], names)
    if job_set.coordinator and (name := job_set.coordinator.replicated_job) not in names:
        yield unknown_job(name, names, (*_JOB_SET, "coordinator", "replicatedJob"))
    if job_set.network.subdomain:
        yield from check_label_name(job_set.network.subdomain, (*_JOB_SET, "network", "subdomain"))
    for index, policy in enumerate(job_set.volume_claim_policies):
        for number, template in enumerate(policy.templates):
            path = (*_JOB_SET, "volumeClaimPolicies", index, "templates", number, "metadata", "name")
            yield from check_label_name(template.metadata.get("name", ""), path)
    yield from _check_policies(spec)


def check_job_set_metadata(metadata: LabelsAndAnnotations, path: FieldPath) -> Iterator[Problem]:
    """Check labels and annotations that are meant for the JobSet or a Job, neither of which exists."""
    for group, entries in (("labels", metadata.labels), ("annotations", metadata.annotations)):
        for key, value in entries.items():
            if key in _PLACEMENT:
                yield Problem((*path, group, key), _NOT_HONOURED, "use the pods' affinity")
            elif key == QUEUE_ANNOTATION and not value:
                yield Problem((*path, group, key), "is empty", "name a queue")
            elif key not in (STEP_LABEL, QUEUE_ANNOTATION):
                cause = "has no object to land on, since there is no JobSet and no Job"
                yield Problem((*path, group, key), cause, "put it on the pod template", warning=True)


def check_processes(written: object, path: FieldPath) -> Iterator[Problem]:
    """Check a `numProcPerNode`."""
    text = str(written)
    if written is None or text in ("auto", "cpu", "gpu"):
        return
    # Digits are counted, because a huge number would be slow to convert.
    is_count = text.isdecimal() and 0 < len(text.lstrip("0")) < 7
    if not is_count:
        yield Problem(path, f"{quoted(written)} is not allowed", "write a count of 1 or more")


def unknown_job(name: str, names: Collection[str], path: FieldPath) -> Problem:
    return Problem(path, f"the runtime has no replicated job named {quoted(name)}", suggest(name, names))


def _check_job_names(given: Iterable[str], names: Collection[str], path: FieldPath) -> Iterator[Problem]:
    return (unknown_job(name, names, (*path, index)) for index, name in enumerate(given) if name not in names)


def _refuse_other_fields(written: Json, record: type[Record], path: FieldPath) -> Iterator[Problem]:
    fields = record.__struct_encode_fields__
    for key in written:
        if key in fields:
            continue
        if key not in _INSTEAD and (near := closest(key, fields, cutoff=0.85)):
            yield Problem((*path, key), "unknown field", f"did you mean {near!r}?")
        else:
            yield Problem((*path, key), _NOT_HONOURED, _INSTEAD.get(key, "remove it"))


def _check_honoured(value: object, allowed: Collection[object], path: FieldPath) -> Iterator[Problem]:
    if value not in allowed:
        remedy = _INSTEAD.get(str(path[-1]), f"use {' or '.join(map(str, allowed))}")
        yield Problem(path, f"{quoted(value)} {_NOT_HONOURED}", remedy)


def _check_job(
    job: ReplicatedJob, raw: Json, earlier: Collection[ReplicatedJob], path: FieldPath
) -> Iterator[Problem]:
    before = [other.name for other in earlier]
    step = step_of(job)
    spec = job.template.spec
    batch = (*path, "template", "spec")
    label = (*path, "template", "metadata", "labels", STEP_LABEL)
    yield from _refuse_other_fields(raw, ReplicatedJob, path)
    yield from _refuse_other_fields(raw.get("template", {}).get("spec", {}), BatchJobSpec, batch)
    yield from check_label_name(job.name, (*path, "name"))
    if job.name in before:
        yield Problem((*path, "name"), f"{quoted(job.name)} is used twice", "give other its own name")
    for index, dependency in enumerate(job.depends_on):
        if dependency.name not in before:
            cause = f"no job named {quoted(dependency.name)} comes before this one"
            yield Problem((*path, "dependsOn", index, "name"), cause, "list it earlier, or correct the name")
    yield from check_job_set_metadata(job.template.metadata, (*path, "template", "metadata"))
    yield from _check_honoured(spec.completion_mode, ["Indexed"], (*batch, "completionMode"))
    yield from _check_honoured(spec.pod_replacement_policy, ["Failed"], (*batch, "podReplacementPolicy"))
    if spec.suspend:
        yield Problem((*batch, "suspend"), _NOT_HONOURED, "suspend the TrainJob")
    if spec.completions not in (None, spec.parallelism or 1) and step != TRAINER:
        yield Problem(
            (*batch, "completions"), "is replaced by `parallelism`", "make them equal", warning=True
        )
    yield from _check_pod(spec.template, container_for(step), (*batch, "template"))
    if step and step not in (TRAINER, DATASET, MODEL):
        yield Problem(label, f"{quoted(step)} is not allowed", suggest(step, (TRAINER, DATASET, MODEL)))
    elif step and step in map(step_of, earlier):
        yield Problem(label, f"an earlier job is the {step} already", "remove one")
    if step and job.replicas != 1:
        remedy = "use 1, and set mlPolicy.numNodes" if step == TRAINER else "use 1"
        yield Problem((*path, "replicas"), f"the {step} has exactly one copy", remedy)


def _check_pod(template: Json, main: str, path: FieldPath) -> Iterator[Problem]:
    pod = template.get("spec", {})
    names = [container.get("name") for container in template.get("spec", {}).get("containers", ())]
    yield from check_template_metadata(template, path)
    if not names or (main and main not in names):
        remedy = f"add one named {main!r}" if main else "add one"
        yield Problem((*path, "spec", "containers"), "lacks the job's container", remedy)
    if pod.get("restartPolicy") == "Always":
        yield Problem(
            (*path, "spec", "restartPolicy"), "would never let the job end", "use OnFailure or Never"
        )
    # A TrainJob may bring the image, and the volume that a mount names.
    problems = check_pod_spec(pod, (*path, "spec"), needs_images=False)
    yield from (problem for problem in problems if problem.reason != UNKNOWN_VOLUME)


def _check_failure_policy(policy: FailurePolicy, raw: Json, names: Collection[str]) -> Iterator[Problem]:
    path = (*_JOB_SET, "failurePolicy")
    yield from _refuse_other_fields(raw, FailurePolicy, path)
    yield from _check_honoured(policy.restart_strategy, ["Recreate"], (*path, "restartStrategy"))
    for index, rule in enumerate(policy.rules):
        where = (*path, "rules", index)
        yield from _refuse_other_fields(raw["rules"][index], FailureRule, where)
        yield from _check_honoured(rule.action, ACTIONS, (*where, "action"))
        yield from _check_job_names(rule.target_replicated_jobs, names, (*where, "targetReplicatedJobs"))
        for number, reason in enumerate(rule.on_job_failure_reasons):
            if reason not in JOB_FAILURES:
                cause = f"no job here fails with {quoted(reason)}"
                remedy = suggest(reason, map(str, JOB_FAILURES))
                yield Problem((*where, "onJobFailureReasons", number), cause, remedy, warning=True)


def _check_policies(spec: RuntimeSpec) -> Iterator[Problem]:
    policy = spec.ml_policy
    path = ("spec", "mlPolicy")
    chosen = [name for name in ("torch", "mpi", "jax", "xgboost", "flux") if getattr(policy, name)]
    if len(chosen) > 1:
        yield Problem((*path, chosen[1]), f"is set together with {chosen[0]}", "keep one")
    if policy.flux:
        yield Problem((*path, "flux"), "Slipway does not run Flux", "use the mpi policy")
    if chosen and not spec.template.spec.network.enable_dns_hostnames:
        cause = f"leaves the {chosen[0]} nodes no way to find each other"
        yield Problem((*_JOB_SET, "network", "enableDNSHostnames"), cause, "remove it", warning=True)
    if spec.pod_group_policy.coscheduling and spec.pod_group_policy.volcano:
        yield Problem(("spec", "podGroupPolicy", "volcano"), "is set together with coscheduling", "keep one")
    if policy.torch is not None:
        yield from _check_torch(policy.torch, spec.template.spec, (*path, "torch"))


def _check_torch(torch: TorchPolicy, job_set: JobSetSpec, path: FieldPath) -> Iterator[Problem]:
    yield from check_processes(torch.num_proc_per_node, (*path, "numProcPerNode"))
    if torch.elastic_policy:
        cause = "went with Trainer 2.2, and a TrainJob has a fixed size"
        yield Problem((*path, "elasticPolicy"), cause, "remove it, or use a PyTorchJob's elasticPolicy")
    jobs = {job.name: job.template.spec.template.get("spec", {}) for job in job_set.replicated_jobs}
    for index, target in enumerate(torch.env_injection.targets):
        where = (*path, "envInjection", "targets", index)
        if target.job_name not in jobs:
            yield unknown_job(target.job_name, jobs, (*where, "jobName"))
            continue
        names = [container.get("name", "") for _, container in containers_of(jobs[target.job_name])]
        for number, name in enumerate(target.container_names):
            if name == NODE:
                yield Problem((*where, "containerNames", number), "gets these variables anyway", "remove it")
            elif name not in names:
                cause = f"that job has no container named {quoted(name)}"
                yield Problem((*where, "containerNames", number), cause, suggest(name, names))
