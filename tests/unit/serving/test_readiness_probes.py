"""Which pods a gateway may probe by itself."""

import pytest

from slipway.serving.gateway.readiness_probes import repeatable_probes
from slipway.traffic.guard import GUARD_HEALTH_PORT, GUARD_READY_PATH, probe_path
from slipway.traffic.table import HttpProbe
from tests.builders import service
from tests.unit.serving.cluster import Cluster

GET = {"path": "ready", "port": "http"}
SERVER = {
    "name": "kserve-container",
    "image": "server",
    "ports": [{"name": "http", "containerPort": 8080}],
    "readinessProbe": {"httpGet": GET},
}


def probes_in_the_table(annotations):
    manifest = service(annotations=annotations, containers=[SERVER], minReplicas=0)
    return Cluster(manifest).run().table.targets[0].readiness


def test_the_table_has_the_servers_probe():
    assert probes_in_the_table({}) == (HttpProbe(8080, "/ready"),)


def test_a_guarded_pod_is_not_ready_before_its_guard():
    annotations = {"security.opendatahub.io/enable-auth": "true", "slipway.dev/listen-on": "--host"}
    assert probes_in_the_table(annotations) == (
        HttpProbe(GUARD_HEALTH_PORT, GUARD_READY_PATH),
        HttpProbe(GUARD_HEALTH_PORT, probe_path(0)),
    )


def test_the_startup_probe_comes_first_and_an_init_container_needs_none():
    server = SERVER | {"startupProbe": {"httpGet": {"port": 9000}}}
    pod = {"initContainers": [{"name": "fetch"}], "containers": [server]}
    assert repeatable_probes(pod) == (HttpProbe(9000, "/"), HttpProbe(8080, "/ready"))


@pytest.mark.parametrize(
    "fields",
    [
        {"readinessProbe": {"tcpSocket": {"port": 8080}}},
        {"readinessProbe": {"httpGet": GET, "initialDelaySeconds": 60}},
        {"readinessProbe": {"httpGet": GET, "successThreshold": 3}},
        {"readinessProbe": {"httpGet": GET | {"host": "elsewhere"}}},
        {"readinessProbe": {"httpGet": GET | {"scheme": "HTTPS"}}},
        {"readinessProbe": {"httpGet": GET | {"httpHeaders": [{"name": "Authorization", "value": "key"}]}}},
        {"readinessProbe": {"httpGet": GET | {"port": "unknown"}}},
        {"startupProbe": {"exec": {"command": ["warm-up"]}}},
        {"lifecycle": {"postStart": {"exec": {"command": ["load"]}}}},
    ],
)
def test_a_container_whose_readiness_takes_more_is_left_to_the_kubelet(fields):
    assert repeatable_probes({"containers": [SERVER | fields]}) == ()


@pytest.mark.parametrize(
    "fields",
    [
        {"readinessGates": [{"conditionType": "example.com/registered"}]},
        {"containers": [SERVER, {"name": "cache"}]},
        {"initContainers": [{"name": "cache", "restartPolicy": "Always"}]},
    ],
)
def test_a_pod_whose_readiness_takes_more_is_left_to_the_kubelet(fields):
    assert repeatable_probes({"containers": [SERVER]} | fields) == ()
