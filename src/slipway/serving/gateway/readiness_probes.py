"""Finds the probes that a gateway can make of a starting pod, in the kubelet's stead."""

from slipway.kube.objects import Json
from slipway.traffic.table import HttpProbe


def repeatable_probes(pod: Json) -> tuple[HttpProbe, ...]:
    """The requests whose success is all that readiness takes. Empty if it takes anything more."""
    if pod.get("readinessGates"):
        return ()
    sidecars = [each for each in pod.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
    found: list[HttpProbe] = []
    for container in (*sidecars, *pod["containers"]):
        # Only the kubelet knows whether a container with no probe is running, or a hook has returned.
        if "readinessProbe" not in container or "postStart" in container.get("lifecycle", {}):
            return ()
        for name in ("startupProbe", "readinessProbe"):
            if name not in container:
                continue
            probe = _as_plain_request(container[name], container)
            if probe is None:
                return ()
            found.append(probe)
    return tuple(dict.fromkeys(found))


def _as_plain_request(probe: Json, container: Json) -> HttpProbe | None:
    # A `tcpSocket` proves nothing from outside the pod, because a mesh's proxy accepts every connection.
    request = probe.get("httpGet")
    if not request or probe.get("initialDelaySeconds") or probe.get("successThreshold", 1) > 1:
        return None
    if request.get("host") or request.get("httpHeaders") or request.get("scheme") == "HTTPS":
        return None
    numbers = {port.get("name"): port.get("containerPort") for port in container.get("ports", ())}
    port = request.get("port")
    if isinstance(port, str):
        port = numbers.get(port)
    if not isinstance(port, int):
        return None
    return HttpProbe(port, "/" + request.get("path", "").removeprefix("/"))
