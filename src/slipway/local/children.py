"""Stands in for a control plane: keeps a service's children, and says which pods they need."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec

from slipway.kube.child_records import child_record
from slipway.kube.objects import CONFIG_MAP, DEPLOYMENT, POD, SERVICE, Child, Json, Resource
from slipway.kube.pods import Pod
from slipway.local.deployments import PodSet
from slipway.local.gateway import LocalGateway, is_gateway
from slipway.local.host import Host
from slipway.local.ports import LocalPeers
from slipway.local.preflight import MAX_LOCAL_REPLICAS
from slipway.local.store import Run
from slipway.planning.plan import DesiredChild
from slipway.serving.pod.loopback import move_ports
from slipway.traffic.local_link import ResizeOrder

_WITH_PODS = (DEPLOYMENT.kind, "StatefulSet")


class ServiceChildren:
    """The children of one service, apart from its pods. It calls `changed` when a new plan is due."""

    def __init__(
        self,
        host: Host,
        run: Run,
        peers: LocalPeers,
        note: Callable[[str], None],
        changed: Callable[[], None],
    ) -> None:
        self._host = host
        self._run = run
        self._peers = peers
        self._note = note
        self._changed = changed
        self._manifests: dict[tuple[Resource, str], Json] = {}
        self._pod_sets: dict[tuple[Resource, str], PodSet] = {}
        self.gateway: LocalGateway | None = None

    @property
    def names(self) -> list[str]:
        """Of the Deployments and StatefulSets, by which a command may address their first pods."""
        return [name for _, name in self._pod_sets]

    def apply(self, children: Sequence[DesiredChild]) -> bool:
        """Create, update and delete, as the operator would. Return whether any child came or went."""
        before = self._manifests
        self._manifests = {}
        for child in children:
            key = (child.resource, child.name)
            if child.build and (child.digest or key not in before):
                self._manifests[key] = child.build()
            elif key in before:
                self._manifests[key] = before[key]
        self._pod_sets = {
            key: self._pod_sets.get(key) or PodSet(manifest)
            for key, manifest in self._manifests.items()
            if manifest["kind"] in _WITH_PODS
        }
        for key, pod_set in self._pod_sets.items():
            pod_set.update(self._manifests[key])
            if is_gateway(pod_set.template):
                self._set_up_gateway(pod_set)
        return before.keys() != self._manifests.keys()

    def observe(self, pods: Mapping[str, Pod]) -> dict[Resource, dict[str, Child]]:
        observed: dict[Resource, dict[str, Child]] = {}
        for (resource, name), manifest in self._manifests.items():
            pod_set = self._pod_sets.get((resource, name))
            shown = pod_set.observe(pods) if pod_set else manifest
            observed.setdefault(resource, {})[name] = msgspec.convert(shown, child_record(resource))
        return observed

    def wanted_pods(self, pods: Mapping[str, Pod]) -> list[DesiredChild]:
        """Decide which pods there should be, and tell the gateway which of them take requests."""
        wanted = []
        for pod_set in self._pod_sets.values():
            if self._ports_dialled(pod_set):
                in_service = pod_set.in_service(pods)
                names = pod_set.balanced_pods(
                    pods, time.monotonic(), has_one_port=self._has_one_port(pod_set)
                )
                # A pod that begins to drain, or is taken back, changes the status but not itself.
                if pod_set.in_service(pods) != in_service:
                    self._changed()
            else:
                names = pod_set.fixed_pods(pods)
            wanted += [DesiredChild(POD, name, partial(self._new_pod, pod_set, name)) for name in names]
        if self.gateway:
            self.gateway.tell(self._pod_sets.values(), pods)
        return wanted

    def seconds_to_wake(self) -> float | None:
        """Until the next pod has been drained."""
        now = time.monotonic()
        moments = (moment for pod_set in self._pod_sets.values() for moment in pod_set.drained_at())
        return min((moment - now for moment in moments if moment > now), default=None)

    async def close(self) -> None:
        if self.gateway:
            await self.gateway.close()

    def _set_up_gateway(self, deployment: PodSet) -> None:
        if self.gateway is None:
            self.gateway = LocalGateway(deployment.name, self._host, self._peers, self._note, self._resize)
            self._run.save_gateway_port(self.gateway.admin_port)
        template = deployment.template | {"spec": self.gateway.pod_spec()}
        deployment.update(deployment.manifest | {"spec": {"replicas": 1, "template": template}})
        services = {name: each for (resource, name), each in self._manifests.items() if resource == SERVICE}
        self.gateway.configure(self._manifests[CONFIG_MAP, deployment.name], services)

    def _resize(self, order: ResizeOrder) -> None:
        if pod_set := self._pod_sets.get((DEPLOYMENT, order.deployment)):
            pod_set.replicas = min(order.replicas, MAX_LOCAL_REPLICAS)
            self._changed()

    def _ports_dialled(self, pod_set: PodSet) -> list[int]:
        """Empty if the pods are behind no gateway."""
        return list(self.gateway.ports_dialled(pod_set).values()) if self.gateway else []

    def _has_one_port(self, pod_set: PodSet) -> bool:
        """Whether each of its pods would listen on the same port of this machine."""
        port = self._ports_dialled(pod_set)[0]
        if self._peers.holder_of(port) or self._host.runtime.capabilities.has_pod_network:
            return False
        if pod_set.replicas > 1:
            self._note(
                f"{pod_set.name} gets one replica, since no flag or variable tells its server of port {port};"
                " pass it one, such as --port, or add --containers"
            )
        return True

    def _new_pod(self, pod_set: PodSet, name: str) -> Json:
        """The first pod has the ports that the planner chose. Each other one is given its own."""
        pod = pod_set.new_pod(name)
        dialled = self._ports_dialled(pod_set)
        if self._host.runtime.capabilities.has_pod_network:
            for port in dialled:
                self._peers.publish(name, port, None)
            return pod
        # Two revisions of a component are planned with the same ports.
        first_pod = self._peers.holder_of(dialled[0]) if dialled else pod_set.name
        if name != first_pod:
            chosen = self._peers.ports_of(first_pod).values()
            move_ports(pod["spec"], {port: self._peers.publish(name, port, None).port for port in chosen})
        return pod
