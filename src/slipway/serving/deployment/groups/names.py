"""The names of a group's children."""

from typing import NamedTuple

from slipway.serving.child_names import child_name

# Kubernetes adds a hash to a StatefulSet's name, and the whole must fit a label's value.
_MAX_STATEFUL_SET_NAME = 52


class GroupNames(NamedTuple):
    """The names in one attempt of one group.

    All but the leader's are new in each attempt. So no worker finds the last leader's address in a DNS
    cache, and none waits for a namesake on a node that has been lost.
    """

    # The leader's Deployment.
    leader: str
    # The workers' StatefulSet.
    workers: str
    # The two headless Services.
    leader_service: str
    workers_service: str

    @classmethod
    def of(cls, component: str, index: int, attempt: int) -> "GroupNames":
        # The first leader has the name that the component's only Deployment would have.
        group = f"-g{index}" if index else ""
        this_attempt = f"{group}-r{attempt}" if attempt else group
        return cls(
            leader=child_name(component, group),
            workers=child_name(component, f"{this_attempt}-worker", _MAX_STATEFUL_SET_NAME),
            leader_service=child_name(component, f"{this_attempt}-head"),
            workers_service=child_name(component, f"{this_attempt}-worker"),
        )
