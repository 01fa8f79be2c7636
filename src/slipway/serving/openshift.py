"""What differs for a serving pod on OpenShift."""

from slipway.kube.objects import ROUTE
from slipway.planning.observed import Lookup


def assigns_users(lookup: Lookup) -> bool:
    """Whether this is OpenShift, which gives each pod a user from its namespace's range of UIDs."""
    return lookup.sees_all_objects and lookup.has_resource(ROUTE)
