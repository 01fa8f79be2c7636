import json
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import pytest

from slipway.api.platform import DATA_SCIENCE_CLUSTER, StoredCluster
from slipway.kube.objects import LAST_APPLIED, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.platform.components import SWITCHABLE
from slipway.platform.switches import why_off
from slipway.registry.components import COMPONENTS
from slipway.registry.kinds import CONTROLLED
from tests.builders import condition_of

KIND = CONTROLLED[DATA_SCIENCE_CLUSTER.kind]
V1, V2 = (f"{DATA_SCIENCE_CLUSTER.group}/{each}" for each in ("v1", "v2"))


@dataclass
class CompleteLookup:
    cluster: Workload
    missing_kind: str = ""

    def find_all(self, resource, namespace):
        return [self.cluster]

    def has_resource(self, resource):
        return resource.kind != self.missing_kind


def manifest(states, api_version=V2, **metadata):
    components = {name: {"managementState": state} for name, state in states.items()}
    identity = {"apiVersion": api_version, "kind": KIND.resource.kind, "metadata": {"name": "it", **metadata}}
    return identity | {"spec": {"components": components}}


def stored(states, **metadata):
    return msgspec.convert(manifest(states, **metadata), StoredCluster)


def ready(cluster, missing_kind="", installed=tuple(COMPONENTS)):
    lookup = CompleteLookup(cluster, missing_kind)
    settings = Settings(components=installed)
    status = KIND.plan(cluster, Observed(datetime.now(UTC), lookup, {}, settings=settings)).status
    condition = condition_of(status, "Ready")
    return condition["status"], condition["message"]


@pytest.mark.parametrize(("name", "kind"), [(it, kind) for it in SWITCHABLE for kind in COMPONENTS[it].kinds])
def test_a_component_needs_every_one_of_its_definitions(name, kind):
    assert ready(stored({name: "Managed"}), kind) == ("False", f"{name} lacks the CRD of {kind}")
    assert ready(stored({name: "Removed"}), kind)[0] == "True"


def writes(*entries):
    return {"managedFields": [{"apiVersion": version, "fieldsV1": {field: {}}} for version, field in entries]}


def applied(version):
    return {"annotations": {LAST_APPLIED: json.dumps({"apiVersion": version})}}


HISTORIES = {
    "written as v1": (writes((V1, "f:spec"), (V2, "f:status")), True),
    "written as v2": (writes((V2, "f:spec")), False),
    "written as v1 and edited as v2": (writes((V1, "f:spec"), (V2, "f:spec")), True),
    "written as v2 and labelled as v1": (writes((V2, "f:spec"), (V1, "f:metadata")), False),
    "applied as v2 and then as v1": (writes((V2, "f:spec")) | applied(V1), True),
    "applied as v1 and then as v2": (writes((V1, "f:spec")) | applied(V2), False),
    "an annotation that is not JSON": (writes((V1, "f:spec")) | {"annotations": {LAST_APPLIED: "{"}}, True),
}


@pytest.mark.parametrize(("metadata", "stays_on"), HISTORIES.values(), ids=HISTORIES)
def test_leaving_trainer_out_switches_it_off_only_in_a_version_that_has_it(metadata, stays_on):
    cluster = stored({"kserve": "Managed"}, **metadata)
    assert (why_off("trainer", CompleteLookup(cluster)) == "") == stays_on
    assert ("trainer" in ready(cluster)[1]) == stays_on
    assert why_off("trainingoperator", CompleteLookup(cluster))


def test_trainer_that_is_named_is_obeyed_in_v1_too():
    assert why_off("trainer", CompleteLookup(stored({"trainer": "Removed"}, **applied(V1))))


def test_a_v1_cluster_is_ready_where_trainer_is_not_installed():
    assert ready(stored({"kserve": "Managed"}, **applied(V1)), installed=["kserve"]) == (
        "True",
        "ready: kserve",
    )


@pytest.mark.parametrize(("version", "warned"), [(V1, []), (V2, ["trainer"])])
def test_a_file_is_warned_only_of_what_it_switches_off(version, warned):
    file = manifest({"kserve": "Managed", "trainingoperator": "Managed"}, version)
    assert [each.path[-1] for each in KIND.check(msgspec.convert(file, Workload))] == warned
