"""A stand-in for JobSet's CRD, for a cluster that has Kueue and no JobSet.

Kueue watches JobSets wherever it finds the TrainJob CRD, and exits if it cannot, though it never reads one.
No file that kubectl applies may hold the stand-in: it would replace the real CRD, and later delete that.
"""

from slipway.kube.objects import Json, Resource

CRD = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)
JOB_SETS = "jobsets.jobset.x-k8s.io"
KUEUE_WORKLOADS = "workloads.kueue.x-k8s.io"
LABELS = {"app.kubernetes.io/name": "slipway"}
KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields"


def definition() -> Json:
    """Helm 3 skips a CRD that exists, so JobSet may come to run on this one. It needs status and defaults."""
    replicated_job = _object(replicas=_defaulted("integer", 1), groupName=_defaulted("string", "default"))
    claim_policy = _object(retentionPolicy=_object(whenDeleted=_defaulted("string", "Delete")))
    job_set = _object(
        replicatedJobs={"type": "array", "items": replicated_job},
        failurePolicy=_object(restartStrategy=_defaulted("string", "Recreate")),
        volumeClaimPolicies={"type": "array", "items": claim_policy},
    )
    version = {
        "name": "v1alpha2",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _object(spec=job_set)},
    }
    return {
        "apiVersion": CRD.api_version,
        "kind": CRD.kind,
        "metadata": {"name": JOB_SETS, "labels": dict(LABELS)},
        "spec": {
            "group": "jobset.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "JobSet", "plural": "jobsets"},
            "versions": [version],
        },
    }


def _object(**properties: Json) -> Json:
    return {"type": "object", KEEPS_UNKNOWN: True, "properties": properties}


def _defaulted(kind: str, default: object) -> Json:
    return {"type": kind, "default": default}
