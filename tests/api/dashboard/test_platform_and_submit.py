"""What the Platform page tells of objects that are not well, and what Submit refuses to apply by halves."""

import json

from tests.builders import job, role


def application(name, kind, **spec):
    kinds = [{"group": "", "kind": each} for each in kind.split()]
    header = {"apiVersion": "app.k8s.io/v1beta1", "kind": "Application", "metadata": {"name": name}}
    return header | {"spec": {"componentKinds": kinds, "selector": {}} | spec}


def test_an_application_is_green_only_with_members_and_no_error(team, operator, admin):
    team.kubectl("create", "configmap", "member")
    team.apply(
        application("mistyped", "ConfigMapp"),
        application("partly", "ConfigMap Servise"),
        application("empty", "ConfigMap", selector={"matchLabels": {"app": "none"}}),
    )
    team.has("application/mistyped", "Ready", "False", "NoComponents")
    team.has("application/empty", "Ready", "False", "matches its selector")
    team.has("application/partly", "Ready", "True")
    text = admin.get(f"/platform?namespace={team.namespace}").text
    assert all(each in text for each in ("mistyped Not ready", "empty Not ready", "partly Incomplete"))
    assert all(f"did you mean {kind} in group core?" in text for kind in ("ConfigMap", "Service"))


def test_a_data_science_cluster_is_shown_with_its_readiness(plane, team, operator, admin, editor):
    assert "There is none, so every installed component is on" in admin.get("/platform").text
    assert "You may not see whether a DataScienceCluster" in editor.get("/platform").text
    header = {"apiVersion": "datasciencecluster.opendatahub.io/v2", "kind": "DataScienceCluster"}
    spec = {"components": {"kserve": {"managementState": "Managed"}}}
    try:
        team.apply(*(header | {"metadata": {"name": name}, "spec": spec} for name in ("first", "second")))
        team.has("dsc/first", "Ready", "True")
        team.has("dsc/second", "Ready", "False")
        text = admin.get("/platform").text
    finally:
        plane.kubectl("delete", "dsc", "--all")
    assert "first Ready kserve Managed ready: kserve" in text
    assert "second Not ready kserve Managed has no effect, because the older first rules" in text


def test_a_bundle_that_brings_a_namespace_or_a_kind_is_still_applied_whole_or_not_at_all(plane, team, admin):
    def placed(manifest, namespace):
        return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}

    def submit(*manifests):
        text = "\n---\n".join(map(json.dumps, [namespace, *manifests]))
        return admin.post("/submit", yaml=text, namespace=team.namespace)

    new = f"{team.namespace}-new"
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": new}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "boats.example.com"},
        "spec": {
            "group": "example.com",
            "names": {"kind": "Boat", "plural": "boats"},
            "scope": "Namespaced",
            "versions": [version],
        },
    }
    boat = {"apiVersion": "example.com/v1", "kind": "Boat", "metadata": {"name": "dinghy"}}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    refused = [
        ('namespaces "nowhere" not found', [placed(job(Master=role()), "nowhere")]),
        ('namespaces "nowhere" not found', [definition, placed(boat, "nowhere")]),
        ("it has no kind Boat", [boat]),
        ("it has no kind Boat", [definition, boat | {"apiVersion": "example.com/v2"}]),
        ("spec.ports[0].port", [placed(service | {"spec": {"ports": [{"port": 70_000}]}}, new)]),
        (".spec.prots", [placed(service | {"spec": {"prots": []}}, new)]),
    ]
    for words, manifests in refused:
        text = submit(*manifests).text
        assert (words in text, "nothing was changed" in text) == (True, True), words
    assert plane.kubectl("get", "namespace", new, "--ignore-not-found").stdout == ""

    assert submit(placed(job(Master=role()), new)).headers["Location"] == f"/jobs/{new}/PyTorchJob/job"
    plane.kubectl("delete", "pytorchjob/job", "-n", new)
