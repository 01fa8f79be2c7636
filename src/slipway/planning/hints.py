"""Variables by which a planner and a backend that shares one machine tell each other about a container.

They are ordinary entries of the container's `env`. The backend removes them before the program starts.
"""

from slipway.kube.objects import Json

# Set by the backend: how many cores the pod gets. A planner writes $(SLIPWAY_CORES) where it needs the
# number, which is known only when the pod starts.
CORES_VARIABLE = "SLIPWAY_CORES"
# Set by the backend: how many GPUs the container gets or, if none, how many it asks for. At least 1.
DEVICES_VARIABLE = "SLIPWAY_DEVICES"
# Set by a planner: how many processes the container starts. The pod's cores are divided among them.
PROCESSES_VARIABLE = "SLIPWAY_PROCESSES"
# Set by a planner: the container only waits, and runs nothing of the user's. The value tells the user why.
IDLE_VARIABLE = "SLIPWAY_IDLE"
# Set by a planner: `workingDir` is a folder of this machine, even if it lies under the same path as a mount.
IN_PLACE_VARIABLE = "SLIPWAY_IN_PLACE"
# Set by a planner: the pods, with commas between them, in which the container may run `kubectl exec`.
# The backend puts a stand-in for kubectl in KUBECTL_FOLDER.
EXEC_TARGETS_VARIABLE = "SLIPWAY_EXEC_TARGETS"
KUBECTL_FOLDER = "/opt/kube"

HINT_VARIABLES = (
    CORES_VARIABLE,
    DEVICES_VARIABLE,
    PROCESSES_VARIABLE,
    IDLE_VARIABLE,
    IN_PLACE_VARIABLE,
    EXEC_TARGETS_VARIABLE,
)


def idle_note(container: Json) -> str:
    """Why the container only waits. Empty if it runs the user's program."""
    for variable in container.get("env", ()):
        if variable["name"] == IDLE_VARIABLE:
            return str(variable.get("value", ""))
    return ""
