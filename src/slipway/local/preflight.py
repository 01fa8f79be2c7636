"""Finds, before anything starts, what would keep the files from running on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from slipway.api.annotations import AFTER, TTL, predecessor
from slipway.api.inference_graph import INFERENCE_GRAPH
from slipway.errors import BlockedError, Problem, RejectedError, UserError, suggest
from slipway.kube.objects import Json, Workload
from slipway.local.host import Host, PodContext
from slipway.local.ports import LocalPeers
from slipway.local.processes import NO_COMMAND, NO_PROGRAM
from slipway.local.sandbox import Site
from slipway.planning.kind import Template
from slipway.planning.observed import Observed
from slipway.registry.bundle import Bundle
from slipway.registry.kinds import KINDS

MAX_LOCAL_REPLICAS = 128


class Preflight:
    """Checks a bundle's workloads against this machine, as soon as it is constructed.

    It raises RejectedError or UserError if they cannot run. Otherwise `templates` holds each workload's pod
    templates, by its UID, and `ignored` names the fields that will have no effect.
    """

    def __init__(self, bundle: Bundle, host: Host) -> None:
        self.templates: dict[str, Sequence[Template]] = {}
        self.pod_specs: list[Json] = []
        self.ignored: set[str] = set()
        self._bundle = bundle
        self._host = host
        findings = [
            document.locate(problem)
            for document, workload in bundle.workloads
            for problem in self._check(workload)
        ]
        if findings:
            raise RejectedError(dict.fromkeys(findings))
        self._check_totals([template for templates in self.templates.values() for template in templates])

    def _check(self, workload: Workload) -> Iterator[Problem]:
        kind = KINDS[workload.kind]
        lookup = self._host.lookup
        if paused := kind.why_paused(workload):
            yield replace(paused, cause=f"{paused.cause}, so it would never start here")
        yield from self._check_order(workload)
        if TTL.key in workload.metadata.annotations and not kind.long_running:
            # A local run's record stays until `slipway prune`.
            self.ignored.add(TTL.key)
        try:
            with closing(self._host.runtime.new_peers(workload)) as peers:
                observed = Observed(datetime.now(UTC), lookup, peers=peers, settings=lookup.settings)
                templates = list(kind.templates(workload, observed))
        except BlockedError as error:
            yield error.problem
            return
        if workload.kind == INFERENCE_GRAPH.kind:
            # On a cluster a missing service may yet be created. No file can be added to a run.
            yield from (each for each in kind.check_references(workload, observed) if not each.warning)
        self.templates[workload.metadata.uid] = templates
        for template in templates:
            yield from self._check_template(workload, template)

    def _check_template(self, workload: Workload, template: Template) -> Iterator[Problem]:
        metadata = {"name": workload.metadata.name, "namespace": workload.metadata.namespace}
        spec = template.spec
        self.ignored |= self._host.runtime.ignored_fields(spec)
        self.pod_specs.append(spec)
        context = PodContext(self._host, metadata, spec)
        # Building a sandbox starts nothing, and leaves in the context all that the pod would lack.
        site = Site(self._host.scratch, LocalPeers(), main_containers={template.main_container})
        self._host.runtime.sandbox(context, site)
        for problem in context.problems:
            if not template.assembled:
                yield replace(problem, path=template.path + problem.path)
            elif problem.reason in (NO_COMMAND, NO_PROGRAM):
                remedy = problem.remedy
                if KINDS[workload.kind].long_running:
                    remedy += "; or try another runtime, as with --runtime slipway-transformers"
                yield Problem(template.path, f"its command: {problem.cause}", remedy, reason=problem.reason)
            else:
                yield replace(problem, path=template.path)

    def _check_order(self, workload: Workload) -> Iterator[Problem]:
        """Check that the job which this one comes after can succeed first."""
        namespace = workload.metadata.namespace
        path = ("metadata", "annotations", AFTER.key)
        jobs = {
            (other.kind, other.metadata.name): other
            for _, other in self._bundle.workloads
            if other.metadata.namespace == namespace
        }
        before = predecessor(workload.metadata.annotations)
        if before and before not in jobs:
            earlier = self._host.lookup.summary_of(before[0], namespace, before[1])
            if not (earlier and earlier.settled and not earlier.failed):
                cause = f"{'/'.join(before)} is not in the files, and did not succeed in an earlier run here"
                yield Problem(path, cause, "name its file too")
        # Follow the chain of predecessors. A circle has no more steps than there are jobs.
        step = before
        for _ in jobs:
            if step == (workload.kind, workload.metadata.name):
                yield Problem(path, "makes the job wait, in the end, for itself", "remove it")
                return
            step = predecessor(jobs[step].metadata.annotations) if step in jobs else None

    def _check_totals(self, templates: Sequence[Template]) -> None:
        if (count := sum(template.replicas for template in templates)) > MAX_LOCAL_REPLICAS:
            raise UserError(
                f"{count} replicas is past the limit of {MAX_LOCAL_REPLICAS} on one machine; use --cluster"
            )
        volumes = (volume for template in templates for volume in template.spec.get("volumes", ()))
        claims = {
            volume["persistentVolumeClaim"]["claimName"]
            for volume in volumes
            if "persistentVolumeClaim" in volume
        }
        if unused := self._host.claims.keys() - claims:
            name = min(unused)
            remedy = suggest(name, sorted(claims)) if claims else "remove it"
            raise UserError(f"--volume: no pod uses a claim named {name!r}; {remedy}")
