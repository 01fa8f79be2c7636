"""The choices, of an administrator or of a backend, that change a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from slipway import __version__

# `make dist` rewrites these two lines in the copy of the source that it packages.
OWN_REPOSITORY = "slipway"
OWN_TAG = __version__

OWN_IMAGE = f"{OWN_REPOSITORY}:{OWN_TAG}"


@dataclass(frozen=True)
class Capabilities:
    """What a backend can do. Planners ask about these, and never which backend it is."""

    # A container runs in its image. If not, its command must be a program of the machine.
    runs_images: bool
    # Each pod has its own address and DNS name. If not, all pods share loopback and its ports.
    has_pod_network: bool
    # Each pod gets the cores that it requests. If not, all pods share the machine's.
    reserves_resources: bool
    # Objects besides pods have an effect (PodGroups, LimitRanges, autoscalers), and may be created later.
    has_control_plane: bool
    # Pods can go on running after their job's end.
    keeps_pods: bool


CLUSTER = Capabilities(
    runs_images=True, has_pod_network=True, reserves_resources=True, has_control_plane=True, keeps_pods=True
)
CONTAINERS = Capabilities(
    runs_images=True,
    has_pod_network=True,
    reserves_resources=False,
    has_control_plane=False,
    keeps_pods=False,
)
PROCESSES = Capabilities(
    runs_images=False,
    has_pod_network=False,
    reserves_resources=False,
    has_control_plane=False,
    keeps_pods=False,
)


@dataclass(frozen=True)
class Settings:
    """The operator's flags, as far as they change a plan."""

    backend: Capabilities = CLUSTER
    # False on one machine that has no GPU, where a service that asks for one gets the image for a CPU.
    has_gpus: bool = True
    # For jobs that set none. Empty means that pods are stopped once they have nothing left to do.
    clean_pod_policy: str = ""
    # Annotations that a job has unless it says otherwise.
    job_defaults: Mapping[str, str] = field(default_factory=dict)
    cluster_domain: str = ""
    pytorch_init_image: str = ""
    pytorch_init_tries: int = 900
    # volcano, or the name of a scheduler-plugins scheduler. Empty means no PodGroups.
    gang_scheduler: str = ""
    # Empty means that kubectl comes from `storage_image`, which is Slipway's own.
    kubectl_image: str = ""
    storage_image: str = OWN_IMAGE
    # Those that the operator was started with. A DataScienceCluster may switch some off.
    components: Sequence[str] = ()
    # The Application that the operator makes for its own installation.
    application: str = ""
    # Where a DataScienceCluster's devFlags may load manifests from.
    manifest_prefixes: Sequence[str] = ()
    # Overrides of the built-in runtimes' images, by their keys in params.env.
    runtime_images: Mapping[str, str] = field(default_factory=dict)
    # Empty means that no administrator has named one.
    ingress_domain: str = ""
    ingress_class: str = ""
    creates_ingress: bool = True
    # NAMESPACE/NAME. If set, HTTPRoutes take the place of Ingresses.
    gateway: str = ""
    url_scheme: str = "http"
    # The one namespace whose profiles every service may use.
    profile_namespace: str = "opendatahub"
