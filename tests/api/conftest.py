import json
import secrets

import pytest

from slipway.api.kserve import ACCELERATOR_PROFILE, HARDWARE_PROFILE, OPENSHIFT_TEMPLATE
from slipway.kube.objects import HTTP_GATEWAY, HTTP_ROUTE, ROUTE, SCALED_OBJECT
from slipway.training.gang.pod_groups import GROUPS
from tests.api.operator import OperatorProcess, write_kubeconfig
from tests.api.team import Team
from tests.api.use_of_rights import note_requests
from tests.harness.commands import run
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import empty, wait_for_definitions


@pytest.fixture(scope="session")
def plane(control_plane):
    """The control plane with Slipway installed. With no node, the installation's own pod never starts."""
    control_plane.kubectl("apply", "-f", "-", input=run("slipway", "manifests").stdout)
    wait_for_definitions(control_plane)
    control_plane.restart_controller_manager()
    return control_plane


@pytest.fixture(scope="module")
def spare_plane():
    """A control plane with nothing installed, for one file of tests that install Slipway themselves."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def cluster(spare_plane):
    yield spare_plane
    empty(spare_plane)


@pytest.fixture(scope="session")
def operator_token(plane):
    return plane.kubectl("create", "token", "slipway", "-n", "slipway-system", "--duration=3h").stdout.strip()


@pytest.fixture(scope="session")
def foreign_kinds(plane):
    """Minimal CRDs in place of the gang schedulers', KEDA's, OpenShift's and others'."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for each in (
        *GROUPS,
        ROUTE,
        HTTP_ROUTE,
        HTTP_GATEWAY,
        SCALED_OBJECT,
        OPENSHIFT_TEMPLATE,
        HARDWARE_PROFILE,
        ACCELERATOR_PROFILE,
    ):
        version = {"name": each.version, "served": True, "storage": True, "schema": schema}
        spec = {
            "group": each.group,
            "scope": "Namespaced",
            "names": {"kind": each.kind, "plural": each.plural},
        }
        metadata = {
            "name": f"{each.plural}.{each.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        }
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
        }
        plane.kubectl("apply", "-f", "-", input=json.dumps(crd | {"spec": spec | {"versions": [version]}}))
    wait_for_definitions(plane)


@pytest.fixture
def make_team(plane):
    def make(namespace=None):
        team = Team(plane, namespace or f"team-{secrets.token_hex(4)}")
        plane.kubectl("create", "namespace", team.namespace, check=False)
        # Sooner than waiting for the controller manager to make it.
        team.kubectl("create", "serviceaccount", "default", check=False)
        return team

    return make


@pytest.fixture
def team(make_team):
    return make_team()


@pytest.fixture
def start_operator(plane, operator_token, team, tmp_path, request):
    started = []

    def start(*flags, cluster=None, user=None, namespace=team.namespace):
        cluster = cluster or {"server": plane.url, "certificate-authority": str(plane.ca_file)}
        name = tmp_path / f"operator-{len(started)}"
        kubeconfig = write_kubeconfig(name.with_suffix(".json"), cluster, user or {"token": operator_token})
        started.append(
            OperatorProcess(
                kubeconfig, name.with_suffix(".log"), f"--namespace={namespace}", "--log-level=debug", *flags
            )
        )
        return started[-1]

    yield start
    for operator in started:
        operator.kill()
        note_requests(request.node, operator.log())
        print(*(entry for entry in operator.log() if entry["level"] != "debug"), sep="\n")
        assert [entry for entry in operator.log() if entry["level"] == "error"] == []


@pytest.fixture
def operator(start_operator):
    return start_operator().ready()
