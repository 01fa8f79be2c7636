"""Sorts a gang's pods by what has become of them. It passes no judgement on the job."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slipway.api import diagnosis
from slipway.api.objects import Pod
from slipway.api.plan import Event
from slipway.api.progress import Ledger, parse_indexes
from slipway.training.gang import Gang, Goal, Need, OnFailure, Replica, Role

Member = tuple[Replica, Pod]


@dataclass
class Tally:
    role: Role
    succeeded: set[int]
    running: int = 0
    ready: int = 0
    failed: int = 0
    # Replicas that have failed and will not be replaced.
    lost: set[int] = field(default_factory=set)

    def meets(self, need: Need, but_for: frozenset[str] = frozenset()) -> bool:
        succeeded = {number for number in self.succeeded if self.role.pods[number] not in but_for}
        match need:
            case Need.ALL_SUCCEEDED:
                return len(succeeded) == len(self.role.pods)
            case Need.ANY_SUCCEEDED:
                return bool(succeeded)
            case Need.FIRST_SUCCEEDED:
                return 0 in succeeded
            case Need.ALL_READY:
                return self.ready + len(succeeded) == len(self.role.pods)

    def can_meet(self, need: Need) -> bool:
        if need is Need.ANY_SUCCEEDED:
            return len(self.lost) < len(self.role.pods)
        return 0 not in self.lost if need is Need.FIRST_SUCCEEDED else not self.lost


@dataclass
class Census:
    tallies: dict[str, Tally]
    alive: list[Member] = field(default_factory=list)
    failed: list[Member] = field(default_factory=list)
    newly_succeeded: list[Member] = field(default_factory=list)
    missing: list[Replica] = field(default_factory=list)
    # Replicas whose name is still held by a pod that is on its way out.
    vacating: list[Member] = field(default_factory=list)
    # Pods of this attempt that are to go without counting as failures.
    dismissed: list[Pod] = field(default_factory=list)
    # Pods of earlier attempts.
    stragglers: list[Pod] = field(default_factory=list)

    def trouble(self) -> Event | None:
        return next(filter(None, (diagnosis.trouble(pod) for _, pod in self.alive)), None)

    def meets(self, goal: Goal, but_for: frozenset[str] = frozenset()) -> bool:
        return self.tallies[goal.role].meets(goal.need, but_for)


def take_census(gang: Gang, ledger: Ledger, pods: Mapping[str, Pod]) -> Census:
    census = Census(
        {
            role.name: Tally(role, parse_indexes(ledger.succeeded.get(role.name, ""), len(role.pods)))
            for role in gang.roles
        }
    )
    census.stragglers = [pod for pod in pods.values() if pod.attempt < ledger.attempt]
    unclaimed = {name: pod for name, pod in pods.items() if pod.attempt >= ledger.attempt}
    dismissed = set(ledger.dismissed)
    for replica in gang.replicas():
        tally, pod = census.tallies[replica.role.name], unclaimed.pop(replica.name, None)
        if replica.number in tally.succeeded:
            continue
        if pod is None:
            census.missing.append(replica)
        elif pod.metadata.uid in dismissed or (pod.status.phase == "Pending" and diagnosis.interrupted(pod)):
            census.vacating.append((replica, pod))
            census.dismissed.append(pod)
            tally.failed += pod.status.phase != "Pending"
        elif pod.status.phase == "Failed" or diagnosis.interrupted(pod):
            census.failed.append((replica, pod))
            tally.failed += 1
            if replica.role.on_failure is OnFailure.CARRY_ON:
                tally.lost.add(replica.number)
        elif pod.status.phase == "Succeeded":
            census.newly_succeeded.append((replica, pod))
            tally.succeeded.add(replica.number)
        else:
            census.alive.append((replica, pod))
            tally.running += pod.status.phase == "Running"
            tally.ready += pod.ready
    # What no replica claims was scaled away.
    census.dismissed += unclaimed.values()
    return census
