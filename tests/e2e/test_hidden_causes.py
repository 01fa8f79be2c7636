"""Causes that a pod's phase does not show, in the words of a real kubelet, scheduler and controller."""

import json

import pytest

from tests.builders import job, role
from tests.harness import services
from tests.harness.completion import completions
from tests.harness.node_cluster import NODE_NAME
from tests.harness.waiting import eventually

BRISK = {"terminationGracePeriodSeconds": 0}
DEVICE = "example.com/accelerator"


def mounting(**source):
    return {
        "pod": {"volumes": [{"name": "data", **source}]},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }


def claim(name, storage_class):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    spec["storageClassName"] = storage_class
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def listed(project):
    return {row["name"]: row for row in json.loads(project.slipway("list", "-o", "json").stdout)}


def wait_for_messages(project, expected):
    def unexplained():
        rows = listed(project)
        wrong = {
            name: rows[name]["message"] for name in expected if expected[name] not in rows[name]["message"]
        }
        assert not wrong, wrong
        return rows

    return eventually(unexplained, 120, interval=2)


CRASH = "import atexit; atexit.register(print, 'bye'); {}['lr']"
# For each job, its one role and words of its message.
JOBS = {
    "no-program": ({"policy": "Never", "command": ["pyton"]}, 'could not start its command: exec: "pyton"'),
    "no-program-again": ({"command": ["/no/such"]}, 'its command: exec: "/no/such": stat /no/such'),
    "no-config-map": (
        mounting(configMap={"name": "code"}),
        'configmap "code" not found; create what it names',
    ),
    "no-scheduler": ({"pod": {"schedulerName": "volcano"}}, "no scheduler named volcano has answered"),
    "no-class": (mounting(persistentVolumeClaim={"claimName": "classless"}), '"absent" not found'),
    "no-provisioner": (
        mounting(persistentVolumeClaim={"claimName": "late"}),
        "provisioner 'example.com/absent'",
    ),
    "no-sandbox": (
        {
            "pod": {
                "securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "wrong"}]}
            }
        },
        "cannot be set up by its node (FailedCreatePodSandBox)",
    ),
    "crash-loop": ({"command": ["python", "-c", CRASH]}, "exit code 1: KeyError: 'lr'; restarts so far"),
}


def test_list_and_why_name_each_cause(project, operator_image):
    late = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": project.namespace},
        "provisioner": "example.com/absent",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    project.apply(late, claim("classless", "absent"), claim("late", project.namespace))
    defaults = {"policy": "OnFailure", "image": operator_image, "command": ["true"]}
    jobs = [job(name=name, Master=role(**defaults | fields)) for name, (fields, _) in JOBS.items()]
    server = services.container(image=operator_image)
    secret = {"name": "key", "secret": {"secretName": "key"}}
    with_key = server | {"volumeMounts": [{"name": "key", "mountPath": "/key"}]}
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 2, "failureThreshold": 1, "initialDelaySeconds": 2}
    slow = services.container("exec sleep 600", operator_image) | {"livenessProbe": probe}
    project.apply(
        *jobs,
        services.service("no-secret", predictor={"containers": [with_key], "volumes": [secret], **BRISK}),
        services.service("slow", predictor={"containers": [slow], "terminationGracePeriodSeconds": 1}),
    )

    expected = {name: words for name, (_, words) in JOBS.items()}
    expected |= {"no-secret": 'secret "key" not found', "slow": "killed for failing its liveness"}
    rows = wait_for_messages(project, expected)
    print(*(f"{row['state']} {row['replicas']} {row['message']}" for row in rows.values()), sep="\n")
    assert rows["no-program"]["message"].count("pyton") == 1
    assert expected["no-config-map"] in project.slipway("why", "no-config-map").stdout.splitlines()[0]
    eventually(
        lambda: (
            [listed(project)["crash-loop"][key] for key in ("state", "replicas")] == ["Restarting", "0/1"]
        ),
        interval=1,
    )
    offered = completions(f"slipway why -n {project.namespace} no-s", project.cluster.env)
    assert offered == ["no-sandbox", "no-scheduler", "no-secret"]
    project.kubectl("delete", "storageclass", project.namespace)


@pytest.mark.slow
@pytest.mark.usefixtures("node")
def test_an_update_that_waits_for_its_own_old_pods_device_says_so(project, operator_image):
    capacity = json.dumps({"status": {"capacity": {DEVICE: "1"}}})
    project.kubectl("patch", "node", NODE_NAME, "--subresource=status", "--type=merge", "-p", capacity)

    def version(number):
        server = services.container("exec python -m http.server 8080", operator_image, VERSION=number)
        server["resources"]["limits"] = {DEVICE: 1}
        return services.service("model", predictor={"containers": [server], **BRISK})

    project.apply(version("1"))
    project.readiness("model", "True")
    project.apply(version("2"))
    rows = wait_for_messages(project, {"model": "deploymentStrategy: {type: Recreate}"})
    assert "own earlier pod model-predictor-" in rows["model"]["message"]
