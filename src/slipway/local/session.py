"""`slipway run` without a cluster: checks that the files can run here, then runs them."""

import asyncio
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slipway.api.documents import Document
from slipway.api.objects import Workload
from slipway.api.output import Outcome, Watcher
from slipway.api.plan import Template
from slipway.api.problems import Finding, Problem, RejectedError, UserError, suggest
from slipway.bundle import Bundle
from slipway.kinds import KINDS
from slipway.local.runner import Runner
from slipway.local.sandbox import Sandbox
from slipway.local.site import DATA_KINDS, Scope, Site
from slipway.local.store import Store

MAX_LOCAL_REPLICAS = 128
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Session:
    bundle: Bundle
    watcher: Watcher
    claims: Mapping[str, Path] = field(default_factory=dict)
    command: Sequence[str] = ()
    # The signal that cut the run short.
    signal: int | None = None
    _runners: list[Runner] = field(default_factory=list)

    async def run(self) -> list[Outcome]:
        with tempfile.TemporaryDirectory(prefix="slipway-") as scratch:
            site = Site(Store(Path.cwd()), Path(scratch), self.claims)
            self._prepare(site)
            loop = asyncio.get_running_loop()
            for number in _SIGNALS:
                # Under nohup, a hang-up is to be ignored.
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    loop.add_signal_handler(number, self.interrupt, number)
            self._runners = [Runner(workload, site, self.watcher) for _, workload in self.bundle.workloads]
            return await asyncio.gather(*(runner.run() for runner in self._runners))

    def interrupt(self, number: int) -> None:
        if self.signal is None and number == signal.SIGINT:
            self.watcher.note("stopping; press Ctrl-C again to kill")
        self.signal = self.signal or number
        for runner in self._runners:
            runner.interrupt("was interrupted")

    def _prepare(self, site: Site) -> None:
        others = [document.value for document in self.bundle.others]
        site.add_data((each for each in others if each["kind"] in DATA_KINDS), self.bundle.namespace)
        ignored: set[str] = set()
        findings = [each for pair in self.bundle.workloads for each in self._check(*pair, site, ignored)]
        if findings:
            raise RejectedError(dict.fromkeys(findings))
        self._check_limits()
        site.store.prepare()
        for each in others:
            if each["kind"] not in (*DATA_KINDS, "PersistentVolumeClaim"):
                self.watcher.note(
                    f"passing over {each['kind']} {each['metadata'].get('name', '')}: it needs a cluster"
                )
        self.watcher.note(f"running as processes of this machine; ignoring {', '.join(sorted(ignored))}")
        if sum(template.replicas for template in self._templates()) > 1:
            self.watcher.note("peers meet on loopback, but most frameworks listen on every network interface")

    def _templates(self) -> list[Template]:
        return [
            template for _, each in self.bundle.workloads for template in KINDS[each.kind].templates(each)
        ]

    def _check(
        self, document: Document, workload: Workload, site: Site, ignored: set[str]
    ) -> Iterator[Finding]:
        kind = KINDS[workload.kind]
        if held := kind.held(workload):
            yield document.locate(
                Problem(held.path, f"{held.cause}, so it would never start here", held.remedy)
            )
        for template in kind.templates(workload):
            for container in template.spec["containers"]:
                if self.command and container["name"] == template.main_container:
                    container["command"] = list(self.command)
            scope = Scope(
                site,
                {"name": workload.metadata.name, "namespace": workload.metadata.namespace},
                template.spec,
            )
            ignored.update(Sandbox(scope, site.scratch).ignored())
            for problem in scope.problems:
                yield document.locate(Problem(template.path + problem.path, problem.cause, problem.remedy))

    def _check_limits(self) -> None:
        templates = self._templates()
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
        for name in self.claims.keys() - claims:
            remedy = suggest(name, sorted(claims)) if claims else "remove it"
            raise UserError(f"--volume: no pod uses a claim named {name!r}; {remedy}")
