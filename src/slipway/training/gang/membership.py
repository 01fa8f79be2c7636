"""Which of a gang's pods its PodGroup must count, and make room for, at this point in the job's life.

A scheduler places a pod only if `minMember` pods of its group then have nodes. So a group that counted a pod
which cannot come would never be placed, and one that left a pod out would be placed in part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from slipway.kube.pods import Pod
from slipway.training.gang.decision import Decision
from slipway.training.gang.model import Gang, Need, Replica, Role
from slipway.training.gang.replicas import RoleCounts


@dataclass
class Membership:
    """A gang's replicas, sorted by what a scheduler is to do with them."""

    # Those that are placed all at once or not at all, in the gang's order.
    together: list[Replica] = field(default_factory=list)
    # Those that will run beside them, but are made only once they are ready, as a launcher is.
    followers: list[Replica] = field(default_factory=list)
    # Those that have succeeded, or have failed for good.
    finished: list[Replica] = field(default_factory=list)


def membership_of(gang: Gang, decision: Decision, pods: Mapping[str, Pod]) -> Membership:
    """Roles that wait for another's end are in no list, since they need no room yet."""
    counts_by_role = decision.counts_by_role or {role.name: RoleCounts(role, set()) for role in gang.roles}
    membership = Membership()
    due_followers: list[Replica] = []
    later_roles = set[str]()
    for role in gang.roles:
        counts = counts_by_role[role.name]
        finished = counts.succeeded | counts.lost
        replicas = [Replica(role, number) for number in range(len(role.pods))]
        membership.finished += (replica for replica in replicas if replica.number in finished)
        remaining = [replica for replica in replicas if replica.number not in finished]
        unmet = [goal for goal in role.waits_for if not counts_by_role[goal.role].meets(goal.need)]
        if any(goal.need is Need.ALL_SUCCEEDED or goal.role in later_roles for goal in unmet):
            later_roles.add(role.name)
        elif not _follows_running_pods(role):
            membership.together += remaining
        elif unmet and not _has_a_pod(remaining, pods):
            membership.followers += remaining
        else:
            due_followers += remaining
    # One pod cannot be placed in part. To count it would only make Volcano give up the room it keeps for it.
    if len(due_followers) > 1 or not membership.together:
        membership.together += due_followers
    else:
        membership.followers += due_followers
    return membership


def _follows_running_pods(role: Role) -> bool:
    return any(goal.need is not Need.ALL_SUCCEEDED for goal in role.waits_for)


def _has_a_pod(replicas: Sequence[Replica], pods: Mapping[str, Pod]) -> bool:
    return any(replica.name in pods for replica in replicas)
