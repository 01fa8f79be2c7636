"""The pods of one Deployment, the requests that they have, and the requests that wait for them."""

import asyncio
import random
import sys
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from slipway.gateway import metrics
from slipway.traffic.balancing import fewest_in_flight, longest_prefix, own_slots
from slipway.traffic.load import LoadCounter
from slipway.traffic.prefixes import PrefixMemory
from slipway.traffic.table import Endpoint, Target

SKIP_SECONDS = 2


@dataclass(slots=True)
class PooledPod:
    """A pod as one gateway replica sees it."""

    endpoint: Endpoint
    in_flight: int = 0
    # Those of the requests in flight that count against the hard limit.
    taken_slots: int = 0
    slots: int = sys.maxsize
    # Set for a while after it refused a connection, since news of a pod's end takes time to arrive.
    is_skipped: bool = False
    prefixes: PrefixMemory = field(default_factory=PrefixMemory)

    def suits(self, need: "PodNeed") -> bool:
        has_room = self.taken_slots < self.slots or not need.slots
        return has_room and not self.is_skipped and need.port_name in self.endpoint.ports


@dataclass(slots=True)
class PodNeed:
    """What a request asks of its pod."""

    port_name: str
    blocks: Sequence[bytes] = ()
    # A TCP connection takes none, because an idle one would keep it from the requests for ever.
    slots: int = 1


class TargetPool:
    """It outlasts changes of the table, for as long as the table names its Deployment."""

    def __init__(self, target: Target, series: metrics.RevisionMetrics) -> None:
        self.target = target
        self.load = LoadCounter()
        self.in_flight = 0
        self.wake_problem = ""
        self._pods: dict[str, PooledPod] = {}
        # Pods that are not ready but still have requests. One that comes back must not get a second full set.
        self._absent: dict[str, PooledPod] = {}
        self._waiting: OrderedDict[asyncio.Future[PooledPod | None], PodNeed] = OrderedDict()
        self._has_peers = False
        self._cold_since: float | None = None
        self.report_as(series)

    def report_as(self, series: metrics.RevisionMetrics) -> None:
        self.series = series
        metrics.IN_FLIGHT.labels(*series.labels).set_function(lambda: self.in_flight)
        metrics.HELD.labels(*series.labels).set_function(lambda: self.held)
        metrics.READY.labels(*series.labels).set_function(lambda: self.pod_count)

    @property
    def held(self) -> int:
        return len(self._waiting)

    @property
    def pod_count(self) -> int:
        return len(self._pods)

    @property
    def has_pods(self) -> bool:
        return bool(self._pods)

    def reachable_pods(self, port_name: str) -> list[PooledPod]:
        return [pod for pod in self._pods.values() if not pod.is_skipped and port_name in pod.endpoint.ports]

    def set_pods(self, endpoints: Sequence[Endpoint], replica: str, peers: Sequence[str]) -> None:
        had_pods = self.has_pods
        known = self._absent | self._pods
        self._pods = {}
        for endpoint in endpoints:
            pod = known.pop(endpoint.pod, None) or PooledPod(endpoint)
            pod.endpoint = endpoint
            pod.slots = sys.maxsize
            self._pods[endpoint.pod] = pod
        self._absent = {name: pod for name, pod in known.items() if pod.in_flight}
        self._has_peers = any(peer != replica for peer in peers)
        if self.target.hard_limit:
            for name, slots in own_slots(self.target.hard_limit, list(self._pods), replica, peers).items():
                self._pods[name].slots = slots
        if self._pods and self._cold_since is not None:
            metrics.COLD_START.labels(*self.series.labels).observe(time.monotonic() - self._cold_since)
            self._cold_since = None
        self._serve_waiting()
        if had_pods and not self._pods:
            # Those that waited for room must now wake the model, be refused, or go to another revision.
            self.turn_away_waiting()

    def note_cold_start(self) -> None:
        if self._cold_since is None:
            self._cold_since = time.monotonic()

    def take(self, need: PodNeed) -> PooledPod | None:
        """Take a slot if one is free. Free slots go to waiting requests at once, so this overtakes none."""
        in_flight = {name: pod.in_flight for name, pod in self._pods.items() if pod.suits(need)}
        if not in_flight:
            return None
        if need.blocks:
            memories = {name: self._pods[name].prefixes for name in in_flight}
            pod = self._pods[longest_prefix(in_flight, memories, need.blocks, self._has_peers)]
            pod.prefixes.remember(need.blocks)
        else:
            pod = self._pods[fewest_in_flight(in_flight, random.random())]
        pod.in_flight += 1
        pod.taken_slots += need.slots
        self.in_flight += 1
        return pod

    def give_back(self, pod: PooledPod, need: PodNeed) -> None:
        pod.in_flight -= 1
        pod.taken_slots -= need.slots
        self.in_flight -= 1
        if self._waiting:
            self._serve_waiting()

    async def wait(self, need: PodNeed, is_retry: bool) -> PooledPod | None:
        """Wait in line for a slot. None means that the request should choose its target again."""
        turn: asyncio.Future[PooledPod | None] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = need
        if is_retry:
            self._waiting.move_to_end(turn, last=False)
        try:
            return await turn
        except asyncio.CancelledError:
            self._waiting.pop(turn, None)
            if turn.done() and not turn.cancelled() and (pod := turn.result()):
                self.give_back(pod, need)
            raise

    def turn_away_waiting(self) -> None:
        while self._waiting:
            turn, _ = self._waiting.popitem(last=False)
            if not turn.done():
                turn.set_result(None)

    def skip(self, pod: PooledPod) -> None:
        if not pod.is_skipped:
            pod.is_skipped = True
            # A server that has restarted has lost its cache.
            pod.prefixes = PrefixMemory()
            asyncio.get_running_loop().call_later(SKIP_SECONDS, self._stop_skipping, pod)

    def _stop_skipping(self, pod: PooledPod) -> None:
        pod.is_skipped = False
        self._serve_waiting()

    def _serve_waiting(self) -> None:
        served = []
        is_full = False
        for turn, need in self._waiting.items():
            if turn.done() or (is_full and need.slots):
                continue
            if pod := self.take(need):
                turn.set_result(pod)
                served.append(turn)
            else:
                is_full = all(each.taken_slots >= each.slots for each in self._pods.values())
        for turn in served:
            del self._waiting[turn]
