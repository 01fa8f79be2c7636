"""What goes wrong: with the operator's processes, with its connections and with the control plane."""

import asyncio
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress

from tests.api.operator import OperatorProcess, write_kubeconfig
from tests.api.storm.admin import until


class Faults:
    """Starts the storm's operators, and has a method for each fault that can strike them."""

    def __init__(self, plane, proxy, admin, chance_for, give_work):
        self._plane = plane
        self._proxy = proxy
        self._admin = admin
        self._chance_for = chance_for
        self._uses = Counter()
        self._give_work = give_work
        self.done = Counter()
        # By fault, the seconds from the signal until the successor first wrote to something.
        self.take_overs = defaultdict(list)
        self.started = []
        # By the token that only it has.
        self._living = {}
        self._flags = []

    @property
    def leader(self):
        return (
            self._living.get(self._proxy.lease_holder) if self._flags else next(iter(self._living.values()))
        )

    def _chance(self, purpose):
        """A new generator each time. Timing would decide who got which number from a shared one."""
        self._uses[purpose] += 1
        return self._chance_for(f"{purpose} {self._uses[purpose]}")

    async def inflict(self, *faults):
        for fault in faults:
            self.done[fault.__name__] += 1
            await fault()
            await asyncio.sleep(self._chance(f"rest after {fault.__name__}").uniform(0, 1))

    async def start_operator(self):
        path = "/api/v1/namespaces/slipway-system/serviceaccounts/slipway/token"
        token = (await self._admin.call("POST", path, {"spec": {"expirationSeconds": 86400}}))["status"][
            "token"
        ]
        file = self._plane.folder / f"operator-{len(self.started)}"
        kubeconfig = write_kubeconfig(file.with_suffix(".json"), self._proxy.cluster, {"token": token})
        flags = ["--ingress-domain=models.test", *self._flags]
        self._living[token] = operator = OperatorProcess(kubeconfig, file.with_suffix(".log"), *flags)
        self.started.append(operator)
        await until(lambda: token in self._proxy.callers, "an operator to start")

    async def hold_an_election(self, *flags):
        """Replaces the one operator by a leader and a standby, which get these flags too."""
        self._bury(self.leader)
        self._flags = ["--leader-elect", *flags]
        await self.start_operator()
        await self.start_operator()
        await until(lambda: self.leader, "a leader")

    async def dismiss_the_standby(self):
        leader = await until(lambda: self.leader, "a leader")
        self._bury(next(each for each in self._living.values() if each is not leader))

    def said_about(self, workload):
        entries = (entry for each in self.started for entry in each.log())
        return [
            f"{each['time']} {each['message']} {each.get('error', '')}"
            for each in entries
            if each.get("object", "").endswith(f"/{workload}")
        ][-20:]

    def histories_lost(self):
        return sum(each.log_text().count("too old resource version") for each in self.started)

    def check_for_crashes(self):
        for operator in self.started:
            ended = operator.process.poll()
            assert ended in (None, 0, -signal.SIGKILL), f"an operator exited: {operator.log_text()[-3000:]}"

    def check_logs(self):
        for operator in self.started:
            assert not (errors := [each for each in operator.log() if each["level"] == "error"]), errors

    def kill_all(self):
        for operator in self.started:
            operator.kill()

    def _bury(self, operator):
        operator.kill()
        self._living = {token: each for token, each in self._living.items() if each is not operator}

    async def _signal_amid_writes(self, number):
        """Sends it as one of the leader's next writes passes the proxy, on its way there or back."""
        victim = await until(lambda: self.leader, "a leader")
        left = self._chance("signal").randint(1, 60)
        sent = []

        def count_down():
            nonlocal left
            left -= 1
            if left == 0:
                victim.process.send_signal(number)
                sent.append(time.monotonic())

        self._proxy.at_each_step = count_down
        with suppress(TimeoutError):
            await asyncio.wait_for(until(lambda: sent, "a write"), 3)
        self._proxy.at_each_step = lambda: None
        if not sent:
            victim.process.send_signal(number)
        return victim, sent[0] if sent else time.monotonic()

    async def _await_successor(self, fault, victim, since):
        # So that the time measured is not that of an idle operator.
        self._give_work()

        def first_write():
            at = self._proxy.first_write_of_term
            return self.leader not in (None, victim) and at

        self.take_overs[fault].append(await until(first_write, "the standby to take over") - since)

    async def kill(self):
        victim, since = await self._signal_amid_writes(signal.SIGKILL)
        self._bury(victim)
        if self._flags:
            await self._await_successor("SIGKILL", victim, since)
        await self.start_operator()

    async def stop_cleanly(self):
        victim, since = await self._signal_amid_writes(signal.SIGTERM)
        assert await asyncio.to_thread(victim.process.wait, 60) == 0
        await self._await_successor("SIGTERM", victim, since)
        self._bury(victim)
        await self.start_operator()

    async def freeze_past_the_lease(self):
        victim, since = await self._signal_amid_writes(signal.SIGSTOP)
        await self._await_successor("SIGSTOP", victim, since)
        victim.process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.5)

    async def _bad_weather(self, *faults):
        chance = self._chance("weather")
        inflicted = self._proxy.inflicted
        share = chance.uniform(0.3, 0.9)
        seconds = chance.uniform(1, 3)
        before = inflicted[faults[0]]
        self._proxy.weather = lambda: chance.choice(faults) if chance.random() < share else None
        await asyncio.sleep(seconds)
        if inflicted[faults[0]] == before:
            self._give_work()
            await until(lambda: inflicted[faults[0]] > before, "a request to spoil")
        self._proxy.weather = lambda: None

    async def throttle(self):
        await self._bad_weather("throttle")

    async def fail_requests(self):
        await self._bad_weather("fail", "succeed, but say otherwise")

    async def lose_replies(self):
        await self._bad_weather("lose the reply")

    async def drop_watches(self):
        self._proxy.drop_watches()

    async def delay_pod_events(self):
        self._proxy.holds_pod_events = True
        await self.lose_replies()
        self._proxy.holds_pod_events = False

    async def hang_a_watch(self):
        """It stays open and silent until the operator gives it up."""
        self._proxy.hang_watches(
            self._chance("watch").choice(["pods", "pytorchjobs", "services", "deployments"])
        )

    async def hang_watches_for_a_while(self):
        self._proxy.hang_watches(self._chance("watch").choice(["pods", "jobs"]))
        await asyncio.sleep(2)
        self._proxy.drop_watches()

    async def restart_etcd(self):
        await asyncio.to_thread(self._plane.restart_etcd)

    async def restart_the_api_server(self):
        self._plane.stop_apiserver()
        await asyncio.to_thread(self._plane.start_apiserver)

    async def compact_history(self):
        """The server answers watches from its own cache, which only a restart empties."""
        self._proxy.hang_watches("")
        await asyncio.sleep(1)
        await asyncio.to_thread(self._plane.compact)
        await self.restart_the_api_server()
        self._proxy.drop_watches()
