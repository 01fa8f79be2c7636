"""What an engine is told, and the names on a run's network."""

from ipaddress import IPv4Network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.errors import UserError
from slipway.kube.gpus import AMD
from slipway.local.containers import flags
from slipway.local.containers.checks import ignored_fields
from slipway.local.containers.engine import Traits, complaint_in, with_remedy
from slipway.local.containers.images import full_name, remedy_for
from slipway.local.containers.network import RunNetwork, free_subnet
from slipway.local.containers.visits import forwarded_ports
from slipway.local.gpu_pool import Gpu
from slipway.local.gpus import GpuGrant
from slipway.local.runtimes import first_choice


@pytest.mark.parametrize(
    ("security", "images_user", "user"),
    [
        ({}, "app:staff", "app:staff"),
        ({"runAsUser": 0}, "app:staff", "0"),
        ({"runAsGroup": 5}, "app:staff", "app:5"),
        ({"runAsGroup": 5}, "", "0:5"),
    ],
)
def test_the_spec_overrides_the_images_user(security, images_user, user):
    assert flags.user_of(security, images_user) == user


@pytest.mark.parametrize(
    ("limits", "traits", "expected"),
    [
        (
            {"memory": "1Gi", "cpu": "1500m"},
            Traits(),
            [f"--memory={2**30}", f"--memory-swap={2**30}", "--cpus=1.500"],
        ),
        ({"cpu": 64}, Traits(), []),
        ({"cpu": 3}, Traits(cores=2), []),
        ({"cpu": "1m"}, Traits(), ["--cpus=0.010"]),
        ({"memory": "1Gi", "cpu": 1}, Traits(limits_memory=False, limits_cpu=False), []),
    ],
)
def test_limits_are_those_that_the_engine_can_take(limits, traits, expected):
    assert flags.limit_flags({"resources": {"limits": limits}}, traits, cores=4) == expected


@settings(derandomize=True, max_examples=60)
@given(st.dictionaries(st.from_regex(r"[A-Z]{1,3}", fullmatch=True), st.text()))
def test_every_variable_reaches_the_container_whole(variables):
    text, others = flags.split_variables(variables)
    assert dict(line.split("=", 1) for line in text.splitlines()) | others == variables


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("python:3.11", "docker.io/library/python:3.11"),
        ("horovod/horovod", "docker.io/horovod/horovod"),
        ("localhost/mine", "localhost/mine"),
        ("registry:5000/mine", "registry:5000/mine"),
        ("ghcr.io/team/mine@sha256:00", "ghcr.io/team/mine@sha256:00"),
    ],
)
def test_a_short_name_means_docker_hub(name, full):
    assert full_name(name) == full


def test_a_failed_pull_is_one_line_with_its_remedy():
    said = "Trying to pull\ndocker: Error response from daemon: no matching manifest for linux/arm64.\n"
    complaint = complaint_in(f"{said}See 'docker run --help'.\n")
    assert complaint == "no matching manifest for linux/arm64"
    assert remedy_for(complaint) == "use one for this processor"


def test_what_has_no_effect_is_named():
    container = {
        "image": "image:1",
        "securityContext": {"privileged": True, "runAsUser": 1, "seccompProfile": {"type": "RuntimeDefault"}},
        "resources": {"limits": {"memory": "1Gi"}},
        "ports": [{"containerPort": 1, "hostPort": 1}],
    }
    pod = {"containers": [container], "hostNetwork": True, "hostname": "a"}
    assert ignored_fields(pod) == {"hostNetwork", "hostPort", "securityContext.privileged"}


def test_a_subnet_avoids_the_machines_routes():
    taken = IPv4Network("10.208.0.0/15")
    assert not any(free_subnet([taken]).overlaps(taken) for _ in range(50))


def test_each_pod_resolves_the_names_that_its_search_domains_would(tmp_path):
    def pod(name, namespace, **spec):
        return {"metadata": {"name": name, "namespace": namespace, "labels": {"app": name}}, "spec": spec}

    def names_in(file):
        lines = map(str.split, (tmp_path / file).read_text().splitlines())
        return {
            name
            for address, *names in lines
            if address == network.address_of(late["metadata"])
            for name in names
        }

    network = RunNetwork("test")
    late = pod("late", "a", subdomain="job")
    services = {key: {"selector": {"app": "late"}} for key in (("a", "front"), ("b", "elsewhere"))}
    network.join(
        pod("near", "a", dnsConfig={"searches": ["job.a.svc.cluster.local"]}), services, tmp_path / "near"
    )
    network.join(pod("far", "b"), services, tmp_path / "far")
    network.join(late, services, tmp_path / "late")
    anywhere = {
        f"{name}.a{end}" for name in ("late.job", "front") for end in ("", ".svc", ".svc.cluster.local")
    }
    assert names_in("far") == anywhere
    assert names_in("near") == anywhere | {"late", "late.job", "front"}


@pytest.mark.parametrize(("rootless", "groups"), [(True, ["keep-groups"]), (False, ["1000", "44"])])
def test_podman_is_never_told_both_to_keep_groups_and_to_add_some(rootless, groups):
    grant = GpuGrant(1, [Gpu("0", "/dev/dri/renderD128", group=44)], AMD)
    words = flags.with_gpus(["--group-add=1000"], grant, "podman", Traits(rootless=rootless))
    assert [word for word in words if "group" in word] == [f"--group-add={group}" for group in groups]
    assert "--device=/dev/dri/renderD128" in words


@pytest.mark.parametrize(
    ("service", "forwarded"),
    [
        ({"ports": [{"port": 80, "targetPort": 8080}]}, {80: 8080}),
        ({"ports": [{"port": 80, "targetPort": "http"}, {"port": 81, "targetPort": "unknown"}]}, {80: 8080}),
        ({"ports": [{"port": 7000}, {"port": 8080, "targetPort": 9000}]}, {}),
        ({"ports": [{"port": 80, "targetPort": 8080}], "clusterIP": "None"}, {}),
        ({"ports": [{"port": 80, "targetPort": 8080}], "selector": {"app": "other"}}, {}),
    ],
)
def test_a_services_port_is_forwarded_unless_the_pod_needs_it(service, forwarded):
    containers = [{"ports": [{"name": "http", "containerPort": 8080}]}]
    pod = {"metadata": {"labels": {"app": "model"}}, "spec": {"containers": containers}}
    assert forwarded_ports(pod, [{"selector": {"app": "model"}} | service]) == forwarded


def test_an_engine_without_nvidias_toolkit_is_told_how_to_get_gpus():
    assert "nvidia-ctk" in with_remedy("setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=3")
    assert "toolkit" in with_remedy('could not select device driver "" with capabilities: [[gpu]]')
    assert with_remedy("no space left") == "no space left"


def test_an_engine_that_is_switched_off_is_not_called_missing(monkeypatch):
    monkeypatch.setenv("SLIPWAY_ENGINE", "none")
    with pytest.raises(UserError, match="SLIPWAY_ENGINE is none; unset it"):
        first_choice(containers=True, note=print)
