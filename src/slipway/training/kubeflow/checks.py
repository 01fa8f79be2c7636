"""The rules that every `kubeflow.org/v1` job must meet, in Python and again in CEL."""

from collections.abc import Iterator

from slipway.api.annotations import (
    AFTER,
    JOB_OPTIONS,
    LINGER,
    SERVICES,
    TTL,
    check_job_annotations,
)
from slipway.api.kubeflow import MAX_REPLICAS
from slipway.api.run_annotations import RUN_ANNOTATIONS
from slipway.errors import Problem, closest, quoted, suggest
from slipway.kube.crds import rule
from slipway.kube.objects import Json
from slipway.kube.rules import (
    MAX_NAME,
    SERVICE_NAME,
    check_label_name,
    check_pod_spec,
    check_workload_name,
)
from slipway.training.gang.checks import check_template_metadata
from slipway.training.kubeflow.framework import Framework, Job, Spec

# The API server stores no object much larger.
MAX_POD_BYTES = 1 << 20


def check_job(job: Job[Spec]) -> Iterator[Problem]:
    roles_path = ("spec", job.framework.roles_key)
    last_pods = (job.pod_name(role, max(job.count(role) - 1, 0)) for role in job.roles)
    yield from check_workload_name(job.name, max(last_pods, key=len, default=job.name))
    yield from _check_options(job)
    if not job.roles:
        yield Problem(roles_path, "has no role", f"add one of: {', '.join(job.framework.roles)}")
    if job.size > MAX_REPLICAS:
        yield Problem(roles_path, f"{job.size:,} replicas is past the limit", f"use at most {MAX_REPLICAS:,}")
    yield from _check_role_names(job)
    for role in job.roles:
        yield from _check_template(job, role)
    if job.roles.keys() & set(job.framework.roles) and not job.framework.success(job):
        cause = f"with no {job.framework.lead(job)} replica, the job can never succeed"
        yield Problem(roles_path, cause, "add one", warning=True, reason="NoLeadReplica")
    yield from job.framework.check(job)


def _check_options(job: Job[Spec]) -> Iterator[Problem]:
    annotations = job.workload.metadata.annotations
    honoured = [
        option for option in (*JOB_OPTIONS, AFTER) if option != SERVICES or job.framework.has_replica_services
    ]
    yield from check_job_annotations(annotations, [*honoured, *RUN_ANNOTATIONS])
    policy = job.spec.run_policy.clean_pod_policy
    if policy in ("Running", "All") and LINGER.key in annotations:
        cause = f"has no effect under the cleanPodPolicy {policy}"
        yield Problem(("metadata", "annotations", LINGER.key), cause, "remove one", warning=True)
    # In v2beta1 that field deletes only the launcher.
    field_deletes_job = not job.workload.api_version.endswith("v2beta1")
    has_field = job.spec.run_policy.ttl_seconds_after_finished is not None
    if TTL.key in annotations and has_field and field_deletes_job:
        cause = "has no effect beside spec.runPolicy.ttlSecondsAfterFinished"
        yield Problem(("metadata", "annotations", TTL.key), cause, "remove one", warning=True)


def _check_role_names(job: Job[Spec]) -> Iterator[Problem]:
    framework = job.framework
    seen = set()
    for written in job.spec.roles:
        path = ("spec", framework.roles_key, written)
        if written.lower() in seen:
            yield Problem(path, "is the same role as another, but for its case", "keep one")
        seen.add(written.lower())
        if framework.canonical(written) in framework.roles:
            continue
        # A role of the user's own is allowed beside the real ones, but one letter off is a typo.
        deliberate = set(job.roles) & set(framework.roles) and not closest(written, framework.roles)
        if framework.open_roles and deliberate:
            yield from check_label_name(written.lower(), path)
            cause = (
                f"{framework.kind} has no role named {quoted(written)}: it gets pods, but cannot end the job"
            )
            yield Problem(path, cause, suggest(written, framework.roles), warning=True, reason="UnknownRole")
        else:
            yield Problem(
                path,
                f"{framework.kind} has no role named {quoted(written)}",
                suggest(written, framework.roles),
            )


def _check_template(job: Job[Spec], role: str) -> Iterator[Problem]:
    template = job.roles[role].template
    path = job.path(role, "template")
    main = job.framework.main_container
    spec = template.get("spec", {})
    yield from check_template_metadata(template, path)
    containers = spec.get("containers", [])
    if not main and not containers:
        yield Problem((*path, "spec", "containers"), "is required", "add one")
    elif main and not any(container.get("name") == main for container in containers):
        where = ("containers", 0, "name") if len(containers) == 1 else ("containers",)
        remedy = f"name the one that trains {main!r}" if containers else "add it"
        yield Problem(
            (*path, "spec", *where), f"a {job.framework.kind} needs a container named {main!r}", remedy
        )
    yield from check_pod_spec(spec, (*path, "spec"))
    if spec.get("restartPolicy") not in (None, "", job.restart_policy(role)):
        cause = f"is overridden by the role's restartPolicy, {job.restart_policy(role)}"
        remedy = "move it up, beside `replicas`"
        yield Problem(
            (*path, "spec", "restartPolicy"),
            cause,
            remedy,
            warning=True,
            reason="SetPodTemplateRestartPolicy",
        )


def server_rules(framework: Framework[Spec]) -> tuple[list[Json], list[Json]]:
    """Return the CEL rules for the whole object, and those for its spec."""
    roles = f"self.{framework.roles_key}"
    count = f"self.spec.{framework.roles_key}[r].?replicas.orValue(1)"
    # Of the highest index, which is one less than the count.
    digits = f"({count} > 1000 ? 4 : {count} > 100 ? 3 : {count} > 10 ? 2 : 1)"
    # The lengths of the two parts of a pod's name: NAME-ROLE is the stem, and -INDEX follows it.
    index = f"1 + {digits}"
    if framework.unnumbered:
        index = f"(r in {list(framework.unnumbered)} ? 0 : {index})"
    stem = "size(self.metadata.name) + size(r) + 1"
    # Most names fit any index, and are let through before the costlier count.
    fits = f"{stem} + 5 <= {MAX_NAME} || {stem} + {index} <= {MAX_NAME}"
    on_object = [
        rule(
            f"self.metadata.name.matches('{SERVICE_NAME}')",
            "the name must start with a letter and have no dots",
        ),
        rule(
            f"self.spec.{framework.roles_key}.all(r, {fits})",
            f"the name is too long: NAME-ROLE-INDEX names a Service, and must fit {MAX_NAME} characters",
        ),
    ]
    on_spec = [rule(f"size({roles}) > 0", "the job needs at least one role")]
    if not framework.open_roles:
        on_spec.append(
            rule(
                f"{roles}.all(r, r in {list(framework.roles)})", f"the roles are {', '.join(framework.roles)}"
            )
        )
    return on_object, [*on_spec, *framework.rules]


def require_containers(crd: Json, framework: Framework[Spec]) -> None:
    """Add to the CRD the rules that each role has a main container, and each container an image.

    They lie deep in the schema, because a rule that walks there from the spec slows every write of a job.
    """
    spec = crd["spec"]["versions"][-1]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    template = spec["properties"][framework.roles_key]["additionalProperties"]["properties"]["template"]
    pod = template["properties"]["spec"]
    containers = pod["properties"]["containers"]
    main = framework.main_container
    for schema, field in ((template, "spec"), (pod, "containers"), (containers["items"], "image")):
        schema["required"] = sorted({*schema.get("required", ()), field})
    if main:
        required = rule(f"self.exists(c, c.name == '{main}')", f"every role needs a container named {main}")
    else:
        required = rule("size(self) > 0", "every role needs a container")
    containers["x-kubernetes-validations"] = [required]
