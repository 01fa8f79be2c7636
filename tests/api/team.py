"""One test's namespace. The test is its user, and plays the kubelet too."""

import json
from dataclasses import dataclass

from tests.builders import condition_of, conditions_of
from tests.harness.commands import run
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import eventually


def is_rolled_out(deployment):
    status = deployment["status"]
    counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")}
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_current and counts == {deployment["spec"]["replicas"]}


@dataclass(frozen=True)
class Team:
    """A namespace on a control plane, with the commands and the waits that tests use in it."""

    plane: ControlPlane
    namespace: str

    def kubectl(self, *args, **options):
        return self.plane.kubectl("-n", self.namespace, *args, **options)

    def slipway(self, *args, **options):
        return run(
            "slipway", "-n", self.namespace, *args, env=self.plane.env, check=False, timeout=120, **options
        )

    def apply(self, *manifests, **options):
        return self.kubectl("apply", "-f", "-", input="".join(map(json.dumps, manifests)), **options)

    def patch(self, target, patch, *flags, **options):
        return self.kubectl("patch", target, "--type=merge", "-p", json.dumps(patch), *flags, **options)

    def get(self, target):
        return self.plane.get(target, "-n", self.namespace)

    def all(self, plural):
        return {each["metadata"]["name"]: each for each in self.get(plural)["items"]}

    def uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.all("pods").items()}

    def pods(self, count):
        return eventually(lambda: len(pods := self.all("pods")) == count and pods, 60, what=f"{count} pods")

    def report(self, status, *pods):
        for pod in pods:
            self.patch(f"pod/{pod}", {"status": status}, "--subresource=status")

    def gets_back(self, target, label):
        """Takes off the label by which the operator sees a child, and waits for it on that same object."""
        uid = eventually(
            lambda: self.kubectl("get", target, "-o=jsonpath={.metadata.uid}", check=False).stdout
        )
        self.kubectl("label", target, f"{label}-")
        eventually(lambda: label in self.get(target)["metadata"].get("labels", {}))
        assert self.get(target)["metadata"]["uid"] == uid

    def status(self, target="pytorchjob/job"):
        return self.get(target).get("status", {})

    def reaches(self, state, target="pytorchjob/job"):
        def probe():
            status = self.status(target)
            assert conditions_of(status)[-1:] == [(state, "True")], status
            return status

        return eventually(probe, 60)

    def says(self, words, target="pytorchjob/job"):
        def probe():
            message = self.status(target).get("slipway", {}).get("message", "")
            assert words in message
            return message

        return eventually(probe, 60)

    def event(self, reason):
        """Waits for it, since events are written in the background."""

        def probe():
            return next((each for each in self.all("events").values() if each["reason"] == reason), None)

        return eventually(probe, what=f"the event {reason}")

    def has(self, target, kind, status, words=""):
        """Waits for a condition, and returns the whole status."""

        def probe():
            found = self.get(target)
            condition = condition_of(found.get("status", {}), kind)
            assert condition
            assert found["status"]["observedGeneration"] == found["metadata"]["generation"]
            assert (
                condition["status"],
                words in f"{condition.get('reason')} {condition.get('message')}",
            ) == (status, True), condition
            return found["status"]

        return eventually(probe, 60)
