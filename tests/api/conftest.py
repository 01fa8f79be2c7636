import secrets

import pytest

from tests.api.operator import Operator, write_kubeconfig
from tests.api.team import Team
from tests.harness.commands import run


@pytest.fixture(scope="session")
def plane(control_plane):
    """The control plane with Slipway installed. With no node, the installation's own pod never starts."""
    control_plane.kubectl("apply", "-f", "-", input=run("slipway", "manifests").stdout)
    control_plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    control_plane.restart_controller_manager()
    return control_plane


@pytest.fixture(scope="session")
def operator_token(plane):
    return plane.kubectl("create", "token", "slipway", "-n", "slipway-system", "--duration=3h").stdout.strip()


@pytest.fixture
def make_team(plane):
    def make(namespace=None):
        team = Team(plane, namespace or f"team-{secrets.token_hex(4)}")
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        plane.kubectl("create", "namespace", team.namespace, check=False)
        # Sooner than waiting for the controller manager to make it.
        team.apply(account, check=False)
        return team

    return make


@pytest.fixture
def team(make_team):
    return make_team()


@pytest.fixture
def start_operator(plane, operator_token, team, tmp_path):
    started = []

    def start(*flags, cluster=None, user=None, namespace=team.namespace):
        cluster = cluster or {"server": plane.url, "certificate-authority": str(plane.ca_file)}
        name = tmp_path / f"operator-{len(started)}"
        kubeconfig = write_kubeconfig(name.with_suffix(".json"), cluster, user or {"token": operator_token})
        started.append(Operator(kubeconfig, name.with_suffix(".log"), f"--namespace={namespace}", *flags))
        return started[-1]

    yield start
    for operator in started:
        operator.kill()
        print(*operator.log(), sep="\n")
        assert [entry for entry in operator.log() if entry["level"] == "error"] == []


@pytest.fixture
def operator(start_operator):
    return start_operator().ready()
