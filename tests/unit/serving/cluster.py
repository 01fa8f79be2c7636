"""Plays the Deployment controller, the kubelet and the gateway around the serving planner."""

import copy
import itertools

from slipway.kube.objects import CONFIG_MAP, DEPLOYMENT, ROUTE, SERVICE
from slipway.traffic.table import TABLE_KEY, decode_table
from tests.builders import condition_of, running
from tests.unit.world import CompleteLookup, World

AUTH = "security.opendatahub.io/enable-auth"
GATEWAY = "model-gateway"
STARTING = {"phase": "Running"}
READY = running("kserve-container")


class _Lookup(CompleteLookup):
    missing = ()

    def has_resource(self, resource):
        return resource not in self.missing


class Cluster(World):
    """Pods come and go as a Deployment's strategy says, and become ready only when the test lets them."""

    def __init__(self, manifest, *others, missing=(ROUTE,), **settings):
        super().__init__(manifest, **settings)
        self.others = list(others)
        self.missing = missing
        # The name of every pod that was ever made.
        self.started = []
        self._numbers = itertools.count()

    @property
    def lookup(self):
        lookup = _Lookup(self.others, "team", self.settings, lambda *key: None)
        lookup.missing = self.missing
        return lookup

    @property
    def predictor(self):
        return self.manifest["spec"]["predictor"]

    @property
    def annotations(self):
        return self.manifest["metadata"].setdefault("annotations", {})

    @property
    def deployments(self):
        return self.children[DEPLOYMENT]

    @property
    def table(self):
        return decode_table(self.children[CONFIG_MAP][GATEWAY]["data"][TABLE_KEY])

    @property
    def weights(self):
        return {target.deployment: target.weight for target in self.table.targets}

    def condition(self, name):
        found = condition_of(self.status, name)
        return (found["status"], found.get("reason", "")) if found else None

    def pods_of(self, deployment):
        owners = {name: pod["metadata"]["ownerReferences"][0]["name"] for name, pod in self.pods.items()}
        return [self.pods[name] for name, owner in owners.items() if owner.rpartition("-")[0] == deployment]

    def selected(self, service="model-predictor"):
        """The ready pods that a Service leads to."""
        if service not in self.children[SERVICE]:
            return []
        selector = self.children[SERVICE][service]["spec"]["selector"].items()
        pods = self.pods.values()
        return [
            pod for pod in pods if pod["status"] == READY and selector <= pod["metadata"]["labels"].items()
        ]

    def is_fronted(self, service="model-predictor"):
        return self.children[SERVICE][service]["spec"]["selector"].get("component") == "gateway"

    def scale(self, deployment, replicas):
        self.deployments[deployment]["spec"]["replicas"] = replicas
        return self

    def _write(self, child):
        """As server-side apply does: a count that another has set stays, and one that we drop becomes 1."""
        before = copy.deepcopy(self.children[child.resource].get(child.name))
        super()._write(child)
        if child.resource != DEPLOYMENT or not child.build:
            return
        written = self.deployments[child.name]
        applied = written["spec"].get("replicas")
        if applied is None:
            is_anothers = before and before["spec"]["replicas"] != before["appliedReplicas"]
            written["spec"]["replicas"] = before["spec"]["replicas"] if is_anothers else 1
        written["appliedReplicas"] = applied

    def control(self):
        """One round of the gateway's scaling, the garbage collector and the Deployment controller."""
        if GATEWAY in self.children[CONFIG_MAP] and self.selected(GATEWAY):
            for target in self.table.targets:
                spec = self.deployments.get(target.deployment, {}).get("spec")
                if spec and target.scaling:
                    spec["replicas"] = max(spec["replicas"], target.scaling.min_replicas)
        owned = [pod["metadata"]["name"] for name in self.deployments for pod in self.pods_of(name)]
        for name in self.pods.keys() - set(owned):
            del self.pods[name]
        for name in self.deployments:
            self._roll(name)
        return self

    def _roll(self, name):
        spec = self.deployments[name]["spec"]
        template = spec["template"]
        digest = template["metadata"]["annotations"]["slipway.dev/digest"]
        pods = self.pods_of(name)
        new = [pod for pod in pods if pod["template"] == template]
        old = [pod for pod in pods if pod["template"] != template]
        is_replaced = sum(pod["status"] == READY for pod in new) >= spec["replicas"]
        stops_all = spec["strategy"]["type"] == "Recreate" or (is_replaced and "minReadySeconds" not in spec)
        for pod in (*new[spec["replicas"] :], *(pod for pod in old if stops_all or pod["status"] != READY)):
            del self.pods[pod["metadata"]["name"]]
        for _ in range(spec["replicas"] - len(new)):
            metadata = copy.deepcopy(template["metadata"])
            metadata["name"] = f"{name}-{next(self._numbers)}"
            metadata["labels"]["pod-template-hash"] = digest
            owner = {"kind": "ReplicaSet", "name": f"{name}-{digest}", "uid": digest, "controller": True}
            metadata["ownerReferences"] = [owner]
            self.pods[metadata["name"]] = {"metadata": metadata, "template": template, "status": STARTING}
            self.started.append(metadata["name"])
        pods = self.pods_of(name)
        self.deployments[name]["status"] = {
            "replicas": len(pods),
            "updatedReplicas": spec["replicas"],
            "availableReplicas": sum(pod["status"] == READY for pod in pods),
        }

    def run(self, *, stuck=()):
        """Go on until nothing changes. The pods of the Deployments in `stuck` do not become ready."""
        for _ in range(12):
            before = copy.deepcopy((self.status, self.pods, self._specs()))
            self.step()
            self.control()
            self.step()
            for name in self.deployments.keys() - set(stuck):
                for pod in self.pods_of(name):
                    pod["status"] = READY
            self.control()
            if before == (self.status, self.pods, self._specs()):
                return self
        raise AssertionError("it does not come to rest")

    def _specs(self):
        return {
            (resource.kind, name): (child.get("spec"), child.get("data"))
            for resource, named in self.children.items()
            for name, child in named.items()
        }

    def models_started(self):
        return [name for name in self.started if not name.startswith(GATEWAY)]
