"""Which pod gets a request, and how many requests one gateway replica may give each pod."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

from slipway.traffic.prefixes import PrefixMemory

# A pod that holds a prompt's beginning is passed over once its load is this far above the mean.
LOAD_BOUND = 1.25
# Nor is a pod with this few. Under a light load the mean is so low that one request would exceed the bound.
NEVER_OVERLOADED = 2


def fewest_in_flight(in_flight: Mapping[str, int], chance: float) -> str:
    """Choose the pod with the fewest requests. `chance`, from 0 up to 1, breaks a tie."""
    fewest = min(in_flight.values())
    tied = [pod for pod, count in in_flight.items() if count == fewest]
    return tied[int(chance * len(tied))]


def longest_prefix(
    in_flight: Mapping[str, int],
    memories: Mapping[str, PrefixMemory],
    blocks: Sequence[bytes],
    has_peers: bool,
) -> str:
    """Choose the pod that has seen the most of this prompt, among those that are not overloaded."""
    bound = max(LOAD_BOUND * (sum(in_flight.values()) + 1) / len(in_flight), NEVER_OVERLOADED)
    matches = {pod: memories[pod].match(blocks) for pod, count in in_flight.items() if count <= bound}
    longest = max(matches.values())
    best = [pod for pod, match in matches.items() if match == longest]
    if longest == 0 and has_peers:
        # Replicas see different loads, so only a hash lets them place a new prompt alike.
        return min(best, key=lambda pod: _rendezvous_rank(pod, blocks[0]))
    return min(best, key=lambda pod: (in_flight[pod], len(memories[pod]), _rendezvous_rank(pod, blocks[0])))


def _rendezvous_rank(pod: str, block: bytes) -> bytes:
    return blake2b(block + pod.encode(), digest_size=8).digest()


def own_slots(hard_limit: int, pods: Sequence[str], replica: str, peers: Sequence[str]) -> dict[str, int]:
    """Deal the pods' slots out to the gateway's replicas in turn, and return this replica's for each pod."""
    replicas = sorted({replica, *peers})
    turn = replicas.index(replica)
    slots = {}
    for position, pod in enumerate(sorted(pods)):
        first_own = (turn - position * hard_limit) % len(replicas)
        slots[pod] = len(range(first_own, hard_limit, len(replicas)))
    if pods and not any(slots.values()):
        # There are fewer slots than replicas. With none, this replica's callers would never be answered.
        slots[sorted(pods)[turn % len(pods)]] = 1
    return slots
