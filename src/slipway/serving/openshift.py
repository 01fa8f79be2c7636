"""What differs for a serving pod on OpenShift."""

from slipway.kube.objects import ROUTE
from slipway.planning.observed import Lookup


def assigns_users(lookup: Lookup) -> bool:
    """OpenShift gives each pod a user from its namespace's range, and refuses any other."""
    return lookup.sees_all_objects and lookup.has_resource(ROUTE)
