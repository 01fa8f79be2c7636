"""A service's gateway on this machine: one process, with a table that is moved to loopback."""

import sys
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from slipway.kube.objects import GATEWAY_COMPONENT, Json
from slipway.kube.pods import Pod
from slipway.local.deployments import PodSet
from slipway.local.gateway_link import GatewayLink
from slipway.local.host import Host
from slipway.local.ports import LOOPBACK, LocalPeers
from slipway.local.tokens import ensure_token, token_file
from slipway.traffic.local_link import ResizeOrder, RunState
from slipway.traffic.table import ADMIN_PORT, TABLE_KEY, Endpoint, Target, decode_table

_STOPPING = "its run is stopping"


def is_gateway(template: Json) -> bool:
    """Whether a pod, or a pod template, is a gateway's."""
    return bool(template["metadata"].get("labels", {}).get("component") == GATEWAY_COMPONENT)


class LocalGateway:
    """Stands in for a gateway's Deployment, and for the EndpointSlices that its pods would watch."""

    def __init__(
        self,
        name: str,
        host: Host,
        peers: LocalPeers,
        note: Callable[[str], None],
        resize: Callable[[ResizeOrder], None],
    ) -> None:
        self.admin_port = peers.publish(name, ADMIN_PORT, None).port
        self._name = name
        self._host = host
        self._peers = peers
        self._note = note
        self._link = GatewayLink(host.scratch, resize)
        self._services: Mapping[str, Json] = {}
        self._token = ""
        self._is_refusing = False

    def pod_spec(self) -> Json:
        """Takes the place of the planned one, whose image and account mean nothing here."""
        # With -P, no file in the user's folder is imported in place of a module of ours.
        command = [sys.executable, "-P", "-m", "slipway", "gateway"]
        container = {
            "name": "gateway",
            "command": [*command, f"--socket={self._link.path}", f"--admin-port={self.admin_port}"],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": ADMIN_PORT}, "timeoutSeconds": 5},
        }
        return {"containers": [container]}

    def configure(self, config_map: Json, services: Mapping[str, Json]) -> None:
        """Take in the plan's table, and its Services by name. This comes before any method below."""
        table = decode_table(config_map["data"][TABLE_KEY])
        listeners = tuple(
            replace(listener, port=self._peers.publish(self._name, listener.port, None).port)
            for listener in table.listeners
        )
        self.table = replace(table, listeners=listeners, peers_service="")
        self._services = services
        if table.access and not self._token:
            self._token = ensure_token(self._host.store)
            path = token_file(self._host.store).relative_to(self._host.folder)
            self._note(f'callers need the header "Authorization: Bearer $(cat {path})"')
            if table.targets:
                self._note("a model's own port, behind the gateway, stays open to this machine's users")
        for listener in listeners:
            if listener.protocol == "TCP":
                subject = f"the port {listener.port_name} of {table.name}'s {listener.upstream}"
                self._note(f"{subject} is at {LOOPBACK}:{listener.port}")

    @property
    def ports(self) -> list[int]:
        """Those of loopback on which it takes requests."""
        return [listener.port for listener in self.table.listeners]

    def ports_dialled(self, pod_set: PodSet) -> dict[str, int]:
        """The ports that it dials on these pods, by name and as their template numbers them. May be empty."""
        target = self._target_of(pod_set)
        if target is None:
            return {}
        containers = pod_set.template["spec"]["containers"]
        declared = [port for container in containers for port in container.get("ports", ())]
        by_name = {port.get("name"): port["containerPort"] for port in declared}
        ports = {}
        for port in self._services[target.service]["spec"]["ports"]:
            written = port.get("targetPort", port["port"])
            ports[port["name"]] = by_name.get(written, written)
        return ports

    def tell(self, pod_sets: Iterable[PodSet], pods: Mapping[str, Pod]) -> None:
        """Say which pods take requests, and how many there are meant to be."""
        if self._is_refusing:
            return
        endpoints: dict[str, list[Endpoint]] = {target.service: [] for target in self.table.targets}
        replicas = {}
        for pod_set in pod_sets:
            if target := self._target_of(pod_set):
                ready = [name for name, pod in pod_set.in_service(pods).items() if pod.ready]
                endpoints[target.service] += (self._endpoint(pod_set, name) for name in ready)
                replicas[pod_set.name] = pod_set.replicas
        self._link.tell(RunState(self.table, endpoints, replicas, self._token))

    def refuse_requests(self) -> None:
        """Have it turn away those that it holds, and all later ones. Those that are at a pod go on."""
        self._is_refusing = True
        upstreams = []
        for upstream in self.table.upstreams:
            targets = tuple(replace(each, cause=_STOPPING, scaling=None) for each in upstream.targets)
            upstreams.append(replace(upstream, targets=targets))
        table = replace(self.table, upstreams=tuple(upstreams))
        self._link.tell(RunState(table, {target.service: [] for target in table.targets}, {}, self._token))

    async def close(self) -> None:
        await self._link.close()

    def _endpoint(self, pod_set: PodSet, pod: str) -> Endpoint:
        ports = {name: self._peers.port_of(pod, port) for name, port in self.ports_dialled(pod_set).items()}
        return Endpoint(pod, LOOPBACK, ports)

    def _target_of(self, pod_set: PodSet) -> Target | None:
        labels = pod_set.template["metadata"].get("labels", {})
        for target in self.table.targets:
            service = self._services.get(target.service)
            if service and service["spec"]["selector"].items() <= labels.items():
                return target
        return None
