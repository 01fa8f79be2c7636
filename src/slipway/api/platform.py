"""Application and DataScienceCluster as typed records, from which their schemas are derived."""

from datetime import datetime
from typing import Annotated

from msgspec import field

from slipway.api.kserve import Opaque
from slipway.kube.objects import Json, Record, Resource, Workload, WorkloadMetadata
from slipway.kube.schema import about

APPLICATION = Resource("app.k8s.io/v1beta1", "Application", "applications")
DATA_SCIENCE_CLUSTER = Resource(
    "datasciencecluster.opendatahub.io/v2",
    "DataScienceCluster",
    "datascienceclusters",
    namespaced=False,
    older_versions=("v1",),
)
INSTALLATION_LABEL = "slipway.dev/installation"
# The one component that is a Deployment of its own, and no part of the operator.
DASHBOARD = "dashboard"

_Generation = Annotated[int, about(format="int64")]


class PlatformCondition(Record, frozen=True):
    """An entry of the `status.conditions` of an Application or a DataScienceCluster."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    severity: str = ""
    last_update_time: datetime | None = None
    last_transition_time: datetime | None = None


class GroupKind(Record, frozen=True):
    """A kind of object that an Application looks among."""

    group: Annotated[str, about(required=True)] = ""
    kind: Annotated[str, about(required=True)] = ""


class Contact(Record, frozen=True):
    """A maintainer or an owner of an Application."""

    name: str = ""
    url: str = ""
    email: str = ""


class Icon(Record, frozen=True):
    """An image that stands for an Application."""

    src: Annotated[str, about(required=True)] = ""
    size: str = ""
    type: str = ""


class ApplicationLink(Record, frozen=True):
    """A page about an Application."""

    description: str = ""
    url: str = ""


class Descriptor(Record, frozen=True):
    """What an Application says about itself, for display."""

    type: str = ""
    version: str = ""
    description: str = ""
    notes: str = ""
    keywords: tuple[str, ...] = ()
    icons: tuple[Icon, ...] = ()
    maintainers: tuple[Contact, ...] = ()
    owners: tuple[Contact, ...] = ()
    links: tuple[ApplicationLink, ...] = ()


class Info(Record, frozen=True):
    """A named value that an Application shows."""

    name: str = ""
    type: str = ""
    value: str = ""
    value_from: Opaque = None


class ApplicationSpec(Record, frozen=True):
    """An Application's spec: which objects belong to it."""

    component_kinds: Annotated[tuple[GroupKind, ...], about("The kinds to look among.")] = ()
    selector: Annotated[
        Json | None, about("Absent, it matches nothing; empty, everything.", embeds="LabelSelector")
    ] = None
    add_owner_ref: Annotated[bool, about("Own what matches, so that it is deleted with the Application.")] = (
        False
    )
    assembly_phase: Annotated[
        str,
        about(
            "Set by the installer. Only Succeeded, the default, can be ready.",
            enum=["", "Pending", "Succeeded", "Failed"],
        ),
    ] = ""
    descriptor: Annotated[Descriptor, about("For display.")] = Descriptor()
    info: Annotated[tuple[Info, ...], about("For display. References are not resolved.")] = ()


class MemberStatus(Record, frozen=True):
    """Whether one of an Application's objects is ready."""

    kind: str
    name: str
    status: str
    group: str = ""
    link: str = ""


class ApplicationStatus(Record, frozen=True):
    """An Application's status: its members, and whether all are ready."""

    observed_generation: _Generation = 0
    components_ready: str = ""
    components: tuple[MemberStatus, ...] = ()
    conditions: tuple[PlatformCondition, ...] = ()


class ManifestSource(Record, frozen=True):
    """A tarball of manifests, and the folder in it to load."""

    uri: str = ""
    context_dir: str = "manifests"
    source_path: str = ""


class DevFlags(Record, frozen=True):
    """`devFlags`: manifests that replace a component's built-in ones."""

    manifests: tuple[ManifestSource, ...] = ()


class Switch(Record, frozen=True):
    """Turns one component of a DataScienceCluster on or off."""

    management_state: Annotated[
        str, about("Left out, it means Removed.", enum=["", "Managed", "Removed", "Unmanaged"])
    ] = ""
    dev_flags: DevFlags = DevFlags()


class ClusterSpec(Record, frozen=True):
    """A DataScienceCluster's spec: a switch for each component."""

    # Each component has further fields of its own, which must survive though we act on none.
    components: dict[str, Annotated[Switch, about(extensible=True)]] = field(default_factory=dict)


class Write(Record, frozen=True):
    """An entry of `managedFields`."""

    api_version: str = ""
    fields: Json = field(default_factory=dict, name="fieldsV1")


class ClusterMetadata(WorkloadMetadata, frozen=True):
    """Metadata with `managedFields`, which alone show through which version the object was written."""

    managed_fields: tuple[Write, ...] = ()


class StoredCluster(Workload, frozen=True):
    """A DataScienceCluster as it is read from the API server."""

    metadata: ClusterMetadata


class ComponentRelease(Record, frozen=True):
    """The name and version of what provides a component."""

    name: str = ""
    version: str = ""
    repo_url: str = ""


class ComponentStatus(Record, frozen=True):
    """Whether a component is on, and what provides it."""

    management_state: str = ""
    releases: tuple[ComponentRelease, ...] = ()


class ClusterStatus(Record, frozen=True):
    """A DataScienceCluster's status, as Open Data Hub's dashboard reads it."""

    observed_generation: _Generation = 0
    phase: str = ""
    conditions: tuple[PlatformCondition, ...] = ()
    components: dict[str, ComponentStatus] = field(default_factory=dict)
    installed_components: dict[str, bool] = field(default_factory=dict)
    release: ComponentRelease | None = None
    error_message: str = ""
