"""The differences that are meant, under the words by which docs/compatibility.md lists each.

A pattern matches `FILE STORY STEP: PLACE: THEIRS => OURS`.
"""


def _in(kinds: str, story: str, difference: str) -> str:
    return rf"({kinds})job/\S+ ({story}): ({difference})"


def _always(difference: str, kinds: str = r"\w+") -> str:
    return _in(kinds, r"\S+ \S+", difference)


# Where the job's course differs, so do its status and which pods there are. What is in a pod may not.
_COURSE = (
    r"(states|status\.\S+|(Pod|Service|HorizontalPodAutoscaler)/[^.]+|Pod/\S+\.phase"
    r"|\S+discover_hosts\.sh|Role/\S+\.rules): .*"
)
_RESTART = r"Restarting=True\(\w+\)"

LISTED = {
    "`slipway.dev/attempt`": [_always(r"Pod/\S+\.labels\.slipway\.dev/attempt: absent => \d")],
    "`slipway.dev/digest`": [
        _always(r"(?!Pod|Service/)\S+\.annotations\.slipway\.dev/digest: absent => \w+"),
        _always(r"(?!Pod)\S+\.labels\.training\.kubeflow\.org/(job|operator)-name: absent => \S+"),
    ],
    "resolve only to ready": [
        _always(r"Service/\S+\.publishNotReadyAddresses: absent => true"),
        _always(r"Service/\S+-master-0\.annotations\.slipway\.dev/digest: absent => \w+", "pytorch"),
    ],
    "a finished job's pods keep running": [
        _always(r"Pod/\S+\.activeDeadlineSeconds: absent => 1|Pod/[^.]+: Pending => absent")
    ],
    "A main container gets": [_always(r"Pod/\S+\.terminationMessagePolicy: File => FallbackToLogsOnError")],
    "`alpine`": [_always(r"\S+\.init-pytorch\.(image|command|securityContext|resources\S*): .*", "pytorch")],
    "`TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1`": [
        _always(r"Pod/\S+\.TORCH_DISABLE_SHARE_RDZV_TCP_STORE\S*: absent => .*", "pytorch")
    ],
    "autoscaler stays": [_always(r"HorizontalPodAutoscaler/[^.]+: present => absent", "pytorch")],
    "`replicaStatuses`": [
        _in(r"\w+", "suspension create", r'status\.replicaStatuses\.\w+: absent => \{("selector": \S+)?\}'),
        _always(r"status\.replicaStatuses\.\w+\.selector: absent => \S+"),
    ],
    "no `completionTime`": [
        _in(r"\w+", r"(exit-code|worker-failure) worker-fails", r"status\.completionTime: absent => set")
    ],
    "Restarting is sometimes": [
        _always(rf"states: (Running\S+) => \S+ {_RESTART} Running\S+"),
        _in(
            r"\w+",
            "drain worker-drained",
            rf"states: (Running\S+ {_RESTART} )+(Running\S+ )?=> Running\S+ {_RESTART}",
        ),
    ],
    "Role and its binding": [_always(r"Role(Binding)?/[^.]+: present => absent", "mpi")],
    "`discover_hosts.sh`": [
        _in(
            "mpi",
            r"\S+ (worker-fails|worker-evicted|worker-restarts|all-succeed)",
            r"\S+discover_hosts\.sh: .*",
        )
    ],
    "never count against `backoffLimit`": [_in(r"\w+", "replacements worker-killed", _COURSE)],
    "succeeded pod that is deleted": [_in(r"\w+", "rerun worker-deleted", _COURSE)],
    "deleted by force": [
        _in(
            r"\w+",
            "loss worker-deleted",
            r"(states|status\.conditions): .*Failed=True.* => .*Running=True\S+|Pod/[^.]+: absent => Pending"
            r"|status\.completionTime: set => absent|status\.replicaStatuses\.\w+\.failed: 1 => absent",
        )
    ],
    "drain or an eviction": [
        _in("tf|xgboost|mpi", r"drain (worker-drained|worker-gone|start)", _COURSE),
        _in("xgboost|mpi", r"eviction (worker-evicted|start)", _COURSE),
    ],
    "launcher is made at once": [
        _in("mpi", r"\S+ create|suspension resume", r"Pod/\S+-launcher: Pending => absent")
    ],
    "stays Restarting": [_in("mpi", r"(exit-code|replacements) (worker-killed|start|worker-fails)", _COURSE)],
    "`batch/v1` Job": [
        _always(r"Pod/\S+-launcher\.(finalizers|owners\.\S+|labels\.\S*controller-uid): .*", "mpi"),
    ],
    "Running is set False after": [
        r"mpijob/v2beta1\S+ suspension \S+: (states|status\.conditions): "
        r".*Running=False\(MPIJobSuspended\).* => .*"
    ],
    "SSH keys": [_always(r"Secret/\S+\.immutable: absent => true", "mpi")],
    "evicted worker": [
        _in(
            "mpi",
            "fatal-eviction worker-evicted",
            r"Pod/[^.]+: Running => absent|status\.completionTime: absent => set"
            r"|status\.replicaStatuses\.\S+: 1 => absent",
        )
    ],
    "`PRTE_MCA_*`": [_always(r"Pod/\S+-launcher\.\S+\.env\.PRTE_MCA_\w+: absent => .*", "mpi")],
    "`kubectl-delivery`": [
        _always(r"\S+\.kubectl-delivery\.(image|command|securityContext|resources\S*): .*", "mpi")
    ],
    "`kubexec.sh`": [_always(r"ConfigMap/\S+\.data\.kubexec\.sh: .*", "mpi")],
    "`MPIJobMPIJobFailed`": [
        _always(
            r"(states|status\.conditions): (?P<x>.*)\(MPIJobMPIJobFailed\) => (?P=x)\(MPIJobFailed\)",
            "mpi",
        )
    ],
}
