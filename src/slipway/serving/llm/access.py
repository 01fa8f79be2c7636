"""Decides whether an LLMInferenceService asks its callers for a token."""

from slipway.api.kserve import HARDWARE_PROFILE
from slipway.api.llm import LLM_SERVICE
from slipway.kube.objects import Workload
from slipway.planning.observed import Lookup
from slipway.serving.checks.auth import asks_for_auth
from slipway.traffic.table import AccessRule

ENABLE_AUTH = "security.opendatahub.io/enable-auth"


def wants_auth(workload: Workload, lookup: Lookup) -> bool:
    """The spec need not be valid."""
    if asks_for_auth(workload):
        return True
    # Open Data Hub protects these unless told not to, so manifests that were written for it do not ask.
    is_unsaid = ENABLE_AUTH not in workload.metadata.annotations
    return is_unsaid and lookup.sees_all_objects and lookup.has_resource(HARDWARE_PROFILE)


def access_rule(workload: Workload) -> AccessRule:
    metadata = workload.metadata
    return AccessRule(metadata.namespace, metadata.name, LLM_SERVICE.plural, version=LLM_SERVICE.version)
