"""What a running gateway knows: its table, its pods and their load."""

import asyncio
import time
from collections.abc import Callable, Sequence

from slipway.gateway import metrics
from slipway.gateway.limits import CallerLimits
from slipway.gateway.pools import TargetPool
from slipway.traffic.load import LoadTotals
from slipway.traffic.splitting import WeightedRotation
from slipway.traffic.table import Endpoint, GatewayTable, Target, Upstream


class GatewayState:
    """It is the `TableSink` that the backends fill, and the `LoadView` that the scaling loop reads."""

    def __init__(self, pod_name: str, limits: CallerLimits) -> None:
        self.pod_name = pod_name
        self.limits = limits
        self.table: GatewayTable | None = None
        self.table_changed = asyncio.Event()
        self.problem = "the table has not arrived yet"
        self.wake_hooks: list[Callable[[Target], None]] = []
        self.upstreams: dict[str, Upstream] = {}
        self.rotations: dict[str, WeightedRotation] = {}
        # By Deployment.
        self.pools: dict[str, TargetPool] = {}
        # By component and revision. A request that reached no revision counts under an empty one.
        self.series: dict[tuple[str, str], metrics.RevisionMetrics] = {}
        # These three are by Service.
        self._endpoints: dict[str, Sequence[Endpoint]] = {}
        self._starting: dict[str, Sequence[Endpoint]] = {}
        # A starting pod that has passed its probes before Kubernetes says so.
        self._admitted: dict[str, Endpoint] = {}

    @property
    def held(self) -> int:
        return sum(pool.held for pool in self.pools.values())

    def set_problem(self, problem: str) -> None:
        self.problem = problem

    def set_table(self, table: GatewayTable) -> None:
        if table == self.table:
            return
        self.table = table
        self._renew_series(table)
        self.rotations = {each.name: self._rotation_for(each) for each in table.upstreams if each.targets}
        self.upstreams = {upstream.name: upstream for upstream in table.upstreams}
        former_pools = self.pools
        self.pools = {}
        for upstream in table.upstreams:
            for target in upstream.targets:
                series = self.series[upstream.name, target.revision]
                pool = former_pools.pop(target.deployment, None) or TargetPool(target, series)
                if pool.target != target:
                    pool.turn_away_waiting()
                pool.target = target
                pool.report_as(series)
                self.pools[target.deployment] = pool
                self._fill(pool)
        for pool in former_pools.values():
            pool.turn_away_waiting()
        self.table_changed.set()

    def _rotation_for(self, upstream: Upstream) -> WeightedRotation:
        former = self.upstreams.get(upstream.name)
        if former and former.targets == upstream.targets:
            return self.rotations[upstream.name]
        return WeightedRotation(upstream.targets)

    def _renew_series(self, table: GatewayTable) -> None:
        keys = {(upstream.name, "") for upstream in table.upstreams}
        keys |= {(each.name, target.revision) for each in table.upstreams for target in each.targets}
        for key in self.series.keys() - keys:
            self.series.pop(key).remove()
        for key in keys - self.series.keys():
            self.series[key] = metrics.RevisionMetrics(table.name, *key)

    def set_endpoints(
        self, service: str, endpoints: Sequence[Endpoint], starting: Sequence[Endpoint] = ()
    ) -> None:
        for known, pods in ((self._endpoints, endpoints), (self._starting, starting)):
            if pods:
                known[service] = pods
            else:
                known.pop(service, None)
        if self._admitted.get(service) not in starting:
            self._admitted.pop(service, None)
        self._fill_pools_of(service)

    def admit(self, service: str, pod: Endpoint) -> bool:
        """Count a starting pod as ready, unless it has gone or another was quicker."""
        if self.endpoints(service) or pod not in self.starting_endpoints(service):
            return False
        self._admitted[service] = pod
        self._fill_pools_of(service)
        return True

    def dismiss(self, service: str, pod: Endpoint) -> None:
        if self._admitted.get(service) == pod:
            del self._admitted[service]
            self._fill_pools_of(service)

    def _fill_pools_of(self, service: str) -> None:
        are_peers = self.table is not None and service == self.table.peers_service
        for pool in self.pools.values():
            if are_peers or pool.target.service == service:
                self._fill(pool)

    def _fill(self, pool: TargetPool) -> None:
        assert self.table is not None
        peers = [peer.pod for peer in self.endpoints(self.table.peers_service)]
        pool.set_pods(self.endpoints(pool.target.service), self.pod_name, peers)

    def endpoints(self, service: str) -> Sequence[Endpoint]:
        ready = self._endpoints.get(service, ())
        return (*ready, self._admitted[service]) if service in self._admitted else ready

    def starting_endpoints(self, service: str) -> Sequence[Endpoint]:
        return self._starting.get(service, ())

    def load(self) -> dict[str, LoadTotals]:
        now = time.monotonic()
        return {deployment: pool.load.totals(now) for deployment, pool in self.pools.items()}

    def report_wanted(self, target: Target, replicas: int) -> None:
        if pool := self.pools.get(target.deployment):
            metrics.WANTED.labels(*pool.series.labels).set(replicas)

    def report_wake_problem(self, target: Target, problem: str) -> None:
        if pool := self.pools.get(target.deployment):
            pool.wake_problem = problem
            if problem and not pool.has_pods:
                pool.turn_away_waiting()

    def wake(self, pool: TargetPool) -> None:
        pool.note_cold_start()
        for hook in self.wake_hooks:
            hook(pool.target)
