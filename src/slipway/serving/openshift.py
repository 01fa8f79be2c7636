"""What differs for a serving pod on OpenShift."""

from slipway.kube.objects import ROUTE
from slipway.planning.observed import Surroundings


def assigns_users(around: Surroundings) -> bool:
    """OpenShift gives each pod a user from its namespace's range, and refuses any other."""
    return around.complete and around.serves(ROUTE)
