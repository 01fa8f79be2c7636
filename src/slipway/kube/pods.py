"""Pods as typed records that hold only the fields we read."""

from datetime import datetime

from msgspec.structs import force_setattr

from slipway.kube.objects import Child, Record, one_copy

# The shortest activeDeadlineSeconds. A running pod that is given it ends, and keeps its log.
STOP_DEADLINE = 1
# Our own reason for a container's end. The kubelet reports only the exit code, which may well be 0.
KILLED_BY_PROBE = "KilledByProbe"
DEFAULT_SCHEDULER = "default-scheduler"


class Condition(Record, frozen=True):
    """An entry of a pod's `status.conditions`."""

    type: str
    status: str
    reason: str = ""
    message: str = ""


class Waiting(Record, frozen=True):
    """The state of a container that is not running yet, or is between restarts."""

    reason: str = ""
    message: str = ""


class Running(Record, frozen=True):
    """The state of a container that is running."""

    started_at: datetime | None = None


class Terminated(Record, frozen=True):
    """The state of a container that has exited."""

    exit_code: int = 0
    reason: str = ""
    finished_at: datetime | None = None
    message: str = ""
    started_at: datetime | None = None

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 or self.reason == KILLED_BY_PROBE


class ContainerState(Record, frozen=True):
    """A container's state. At most one of the fields is set."""

    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Record, frozen=True):
    """What the kubelet reports of one container."""

    name: str
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Record, frozen=True):
    """What the kubelet and the scheduler report of a pod."""

    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "conditions", one_copy(self.conditions))


class ClaimSource(Record, frozen=True, gc=False):
    """A volume's `persistentVolumeClaim`, or with no name its `ephemeral`."""

    claim_name: str = ""


class PodVolume(Record, frozen=True, gc=False):
    """A pod's volume, as far as it may be a claim."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: ClaimSource | None = None


class PodSpec(Record, frozen=True, gc=False):
    """The few fields of a pod's spec that are read."""

    # It shows whether we told the pod to stop.
    active_deadline_seconds: int | None = None
    scheduler_name: str = DEFAULT_SCHEDULER
    node_name: str = ""
    # Only those that are claims are kept.
    volumes: tuple[PodVolume, ...] = ()

    def __post_init__(self) -> None:
        claims = tuple(each for each in self.volumes if each.persistent_volume_claim or each.ephemeral)
        force_setattr(self, "volumes", one_copy(claims))
        force_setattr(self, "scheduler_name", one_copy(self.scheduler_name))
        force_setattr(self, "node_name", one_copy(self.node_name))


class Pod(Child, frozen=True):
    """A pod, with only the fields that planners read."""

    status: PodStatus = PodStatus()
    spec: PodSpec = PodSpec()

    @property
    def told_to_stop(self) -> bool:
        """Whether we ended the pod through its activeDeadlineSeconds, which keeps its log."""
        return self.spec.active_deadline_seconds == STOP_DEADLINE

    @property
    def claims(self) -> list[str]:
        """The names of its PersistentVolumeClaims, with those that Kubernetes makes for ephemeral volumes."""
        return [
            volume.persistent_volume_claim.claim_name
            if volume.persistent_volume_claim
            else f"{self.metadata.name}-{volume.name}"
            for volume in self.spec.volumes
        ]

    @property
    def scheduled(self) -> bool:
        return any(each.type == "PodScheduled" and each.status == "True" for each in self.status.conditions)

    @property
    def attempt(self) -> int:
        """The attempt of the job that the pod was created for."""
        label = self.metadata.labels.attempt
        return int(label) if label.isdecimal() else 0

    @property
    def revision(self) -> str:
        """The digest of the Deployment's template that it was made from."""
        return self.metadata.annotations.digest

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return self.status.init_container_statuses + self.status.container_statuses

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)
