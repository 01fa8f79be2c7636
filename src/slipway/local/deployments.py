"""Decides which pods a Deployment or a StatefulSet has on this machine, as Kubernetes's controllers would."""

from collections.abc import Iterator, Mapping
from itertools import count, islice

import msgspec

from slipway.kube.objects import DEPLOYMENT, Json
from slipway.kube.pods import Pod

# A pod that is no longer needed gets no new request, and this long to answer those that it has.
DRAIN_SECONDS = 5


class PodSet:
    """One Deployment or StatefulSet, and what is remembered of its pods."""

    def __init__(self, manifest: Json) -> None:
        self.manifest = manifest
        self.replicas: int = manifest["spec"].get("replicas", 1)
        # By pod, the template that it was made from.
        self._made_from: dict[str, bytes] = {}
        # By pod, when it was last needed.
        self._draining_since: dict[str, float] = {}

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def template(self) -> Json:
        template: Json = self.manifest["spec"]["template"]
        return template

    def update(self, manifest: Json) -> None:
        """A manifest without `replicas` leaves the number as it was last set."""
        self.manifest = manifest
        self.replicas = manifest["spec"].get("replicas", self.replicas)

    def own(self, pods: Mapping[str, Pod]) -> dict[str, Pod]:
        return {name: pod for name, pod in pods.items() if name in self._made_from}

    def in_service(self, pods: Mapping[str, Pod]) -> dict[str, Pod]:
        """Its pods, without those that are on their way out."""
        return {
            name: pod
            for name, pod in self.own(pods).items()
            if name not in self._draining_since and not pod.metadata.deletion_timestamp
        }

    def fixed_pods(self, pods: Mapping[str, Pod]) -> list[str]:
        """The pods to have where each name stands for an address, so each must end before its successor."""
        self._forget_all_but(pods)
        if self.manifest["kind"] == DEPLOYMENT.kind:
            names = [self.name] if self.replicas else []
        else:
            first = self.manifest["spec"].get("ordinals", {}).get("start", 0)
            names = [f"{self.name}-{ordinal}" for ordinal in range(first, first + self.replicas)]
        return [name for name in names if name not in pods or self._is_current(name)]

    def balanced_pods(self, pods: Mapping[str, Pod], now: float, *, has_one_port: bool) -> list[str]:
        """The pods to have behind a gateway. With `has_one_port`, two could not run side by side."""
        self._forget_all_but(pods)
        wanted = min(self.replicas, 1) if has_one_port else self.replicas
        own = self.own(pods)
        live = [name for name, pod in own.items() if not pod.metadata.deletion_timestamp]
        live.sort(key=lambda name: (not own[name].ready, name in self._draining_since, len(name), name))
        needed = [name for name in live if self._is_current(name)][:wanted]
        earlier = [name for name in own if not self._is_current(name)]
        # A pod that is ending still holds its memory and its GPUs.
        ending = [name for name in own if name not in live and name not in earlier]
        room = max(wanted - len(needed) - len(ending), 0)
        if not has_one_port and self.manifest["spec"].get("strategy", {}).get("type") != "Recreate":
            lacking = wanted - sum(own[name].ready for name in needed)
            needed += [name for name in live if name in earlier and own[name].ready][:lacking]
        elif earlier:
            room = 0
        surplus = [name for name in live if name not in needed and own[name].ready]
        self._draining_since = {name: self._draining_since.get(name, now) for name in surplus}
        draining = [name for name in surplus if now < self._draining_since[name] + DRAIN_SECONDS]
        return [*needed, *draining, *islice(self._free_names(pods), room)]

    def drained_at(self) -> list[float]:
        return [since + DRAIN_SECONDS for since in self._draining_since.values()]

    def new_pod(self, name: str) -> Json:
        """The manifest of one of its pods, which the caller may change."""
        self._made_from[name] = self._template_text()
        template = msgspec.json.decode(self._made_from[name], type=Json)
        metadata = template["metadata"] | {"name": name, "namespace": self.manifest["metadata"]["namespace"]}
        spec = template["spec"]
        if self.manifest["kind"] == DEPLOYMENT.kind:
            # Planners know a Deployment's pods by their ReplicaSet's name.
            owner = {"kind": "ReplicaSet", "name": f"{self.name}-local"}
        else:
            owner = {"kind": self.manifest["kind"], "name": self.name}
            metadata["labels"] = metadata.get("labels", {}) | {
                "apps.kubernetes.io/pod-index": name.rpartition("-")[2],
                "statefulset.kubernetes.io/pod-name": name,
            }
            spec |= {"hostname": name, "subdomain": self.manifest["spec"].get("serviceName", "")}
        metadata["ownerReferences"] = [owner | {"uid": "", "controller": True}]
        return {"metadata": metadata, "spec": spec}

    def observe(self, pods: Mapping[str, Pod]) -> Json:
        """The object as the API server would show it, with a status that follows its pods."""
        counted = self.in_service(pods)
        ready = sum(pod.ready for pod in counted.values())
        status = {
            "replicas": len(counted),
            "updatedReplicas": sum(map(self._is_current, counted)),
            "readyReplicas": ready,
            "availableReplicas": ready,
        }
        return self.manifest | {"spec": self.manifest["spec"] | {"replicas": self.replicas}, "status": status}

    def _template_text(self) -> bytes:
        return msgspec.json.encode(self.template)

    def _is_current(self, pod: str) -> bool:
        return self._made_from.get(pod) == self._template_text()

    def _forget_all_but(self, pods: Mapping[str, Pod]) -> None:
        self._made_from = {name: template for name, template in self._made_from.items() if name in pods}

    def _free_names(self, pods: Mapping[str, Pod]) -> Iterator[str]:
        if self.name not in pods:
            yield self.name
        yield from (name for number in count(2) if (name := f"{self.name}-{number}") not in pods)
