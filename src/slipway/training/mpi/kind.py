"""MPIJob: two APIs of one name, served from one CRD with no conversion webhook."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
from msgspec import structs

from slipway.api.kubeflow import MPIJobSpec
from slipway.kube.crds import rule
from slipway.kube.objects import (
    CONFIG_MAP,
    POD,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE,
    SERVICE_ACCOUNT,
    Json,
    Resource,
    Workload,
)
from slipway.training.gang.pod_groups import GROUPS
from slipway.training.kubeflow.framework import Framework
from slipway.training.kubeflow.kind import KubeflowKind
from slipway.training.mpi.job import BASE, MpiJob
from slipway.training.mpi.v1 import V1, ExecJob
from slipway.training.mpi.v2beta1 import V2BETA1, SshJob

_ROLES = "self.mpiReplicaSpecs"
_IS_V1 = "self.writtenAs == 'v1'"
_RULES = (
    rule(
        f"has({_ROLES}.Launcher) && {_ROLES}.Launcher.?replicas.orValue(1) == 1",
        "the job needs a Launcher, with exactly 1 replica",
    ),
    rule(
        f"{_IS_V1} || !has({_ROLES}.Worker) || {_ROLES}.Worker.?replicas.hasValue()",
        "Worker must say how many replicas it has",
    ),
    rule(
        f"{_IS_V1} || {_ROLES}.all(r, {_ROLES}[r].?restartPolicy.orValue('') in ['', 'Never', 'OnFailure'])",
        "restartPolicy must be Never or OnFailure",
    ),
)
# Clients of v2beta1 expect the server to fill these in.
_STORED_DEFAULTS = (
    "slots_per_worker",
    "ssh_auth_mount_path",
    "run_launcher_as_worker",
    "mpi_implementation",
)


@dataclass(frozen=True)
class MPIJobKind(KubeflowKind[MPIJobSpec]):
    """The `Kind` for both versions of MPIJob. `spec.writtenAs` says which one an object is."""

    framework: Framework[MPIJobSpec] = replace(BASE, rules=_RULES)  # noqa: RUF009
    children: Sequence[Resource] = (
        *GROUPS,
        SERVICE,
        SERVICE_ACCOUNT,
        CONFIG_MAP,
        SECRET,
        ROLE,
        ROLE_BINDING,
        POD,
    )

    @cached_property
    def resource(self) -> Resource:
        return Resource("kubeflow.org/v1", "MPIJob", "mpijobs", older_versions=("v2beta1",))

    def crd(self) -> Json:
        crd = super().crd()
        # The versions share one schema, and each now needs defaults of its own.
        crd["spec"]["versions"] = [copy.deepcopy(version) for version in crd["spec"]["versions"]]
        for version in crd["spec"]["versions"]:
            spec_fields = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
            # An object's apiVersion only echoes the reader's request, so a default records the writer's.
            spec_fields["writtenAs"]["default"] = version["name"]
            for field in structs.fields(MPIJobSpec):
                if version["name"] != "v1" and field.name in _STORED_DEFAULTS:
                    spec_fields[field.encode_name]["default"] = field.default
            column = {"name": "API", "type": "string", "jsonPath": ".spec.writtenAs"}
            version["additionalPrinterColumns"].append(column)
        return crd

    def written_as(self, workload: Workload) -> Resource:
        version = workload.spec.get("writtenAs") or workload.api_version.rpartition("/")[2]
        return Resource(f"kubeflow.org/{version}", "MPIJob", "mpijobs")

    def job(self, workload: Workload) -> MpiJob:
        resource = self.written_as(workload)
        spec = msgspec.convert(workload.spec, MPIJobSpec)
        workload = structs.replace(workload, api_version=resource.api_version)
        return ExecJob(V1, workload, spec) if resource.version == "v1" else SshJob(V2BETA1, workload, spec)
