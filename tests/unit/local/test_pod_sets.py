"""Which pods a local Deployment or StatefulSet has."""

from datetime import UTC, datetime

from slipway.kube.objects import ChildMetadata
from slipway.kube.pods import Condition, Pod, PodStatus
from slipway.local.deployments import DRAIN_SECONDS, PodSet


def manifest(image="one", kind="Deployment", **spec):
    template = {"metadata": {"labels": {"app": "m"}}, "spec": {"containers": [{"image": image}]}}
    return {"kind": kind, "metadata": {"name": "m", "namespace": "n"}, "spec": {"template": template, **spec}}


class Machine:
    """Starts and ends pods as it is told."""

    def __init__(self, first, *, balanced=True, has_one_port=False):
        self.pod_set = PodSet(first)
        self.pods = {}
        self.now = 0
        self.balanced = balanced
        self.has_one_port = has_one_port

    def converge(self):
        if self.balanced:
            wanted = self.pod_set.balanced_pods(self.pods, self.now, has_one_port=self.has_one_port)
        else:
            wanted = self.pod_set.fixed_pods(self.pods)
        for name in self.pods.keys() - set(wanted):
            self.pods[name] = Pod(ChildMetadata(name, deletion_timestamp=datetime.now(UTC)))
        for name in set(wanted) - self.pods.keys():
            self.pod_set.new_pod(name)
            self.pods[name] = Pod(ChildMetadata(name))
        return sorted(wanted)

    def settle(self):
        """Deleted pods go, and the others become ready."""
        ready = PodStatus(conditions=(Condition("Ready", "True"),))
        self.pods = {
            name: Pod(pod.metadata, ready)
            for name, pod in self.pods.items()
            if not pod.metadata.deletion_timestamp
        }
        return self.converge()

    def serving(self):
        return sorted(name for name, pod in self.pod_set.in_service(self.pods).items() if pod.ready)


def running(first, **options):
    machine = Machine(first, **options)
    machine.converge()
    machine.settle()
    return machine


def test_surplus_pods_get_no_requests_while_they_drain_and_then_go():
    machine = running(manifest(replicas=3))
    assert machine.serving() == ["m", "m-2", "m-3"]
    machine.pod_set.replicas = 1
    assert machine.converge() == ["m", "m-2", "m-3"]
    assert machine.serving() == ["m"]
    machine.now += DRAIN_SECONDS
    assert machine.converge() == ["m"]


def test_a_draining_pod_is_taken_back_and_an_ending_one_is_waited_for():
    machine = running(manifest())
    for replicas, serving in ((0, []), (1, ["m"]), (0, [])):
        machine.pod_set.replicas = replicas
        assert machine.converge() == ["m"]
        assert machine.serving() == serving
    machine.now += DRAIN_SECONDS
    assert machine.converge() == []
    machine.pod_set.replicas = 1
    assert machine.converge() == []
    assert machine.settle() == ["m"]


def test_an_update_keeps_the_scale_and_old_pods_serve_until_new_ones_are_ready():
    machine = running(manifest(replicas=2))
    machine.pod_set.update(manifest("two"))
    assert machine.converge() == ["m", "m-2", "m-3", "m-4"]
    assert machine.serving() == ["m", "m-2"]
    assert machine.pod_set.observe(machine.pods)["status"]["updatedReplicas"] == 2
    machine.settle()
    assert machine.serving() == ["m-3", "m-4"]


def test_pods_that_share_a_port_never_run_side_by_side():
    machine = running(manifest(replicas=2), has_one_port=True)
    machine.pod_set.update(manifest("two"))
    assert machine.converge() == ["m"]
    machine.now += DRAIN_SECONDS
    assert machine.converge() == []
    assert machine.settle() == ["m"]


def test_without_a_gateway_one_pod_ends_before_its_successor_takes_its_address():
    machine = running(manifest(replicas=3), balanced=False)
    assert machine.serving() == ["m"]
    machine.pod_set.update(manifest("two"))
    assert machine.converge() == []
    assert machine.settle() == ["m"]


def test_a_stateful_sets_pods_are_numbered_and_named_in_its_service():
    written = manifest(kind="StatefulSet", replicas=2, ordinals={"start": 1}, serviceName="group")
    machine = running(written, balanced=False)
    assert machine.serving() == ["m-1", "m-2"]
    pod = machine.pod_set.new_pod("m-2")
    assert pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"] == "2"
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("m-2", "group")
