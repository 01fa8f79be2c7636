"""Each page and form over plain HTTP, beside the real operator."""

import json
import re
from base64 import b64decode
from html import unescape

import pytest
import yaml

from slipway.registry.kinds import KINDS
from slipway.serving.catalog import cluster_runtimes
from tests.builders import (
    FRAMEWORKS,
    exited,
    job,
    model,
    mpi_job,
    role,
    running,
    runtime,
    service,
    smallest,
    train_job,
)
from tests.harness.waiting import eventually

MARKUP = "<marquee>it</marquee>"
CONNECTION = {
    "name": "bucket",
    "endpoint": "http://minio:9000",
    "bucket": "models",
    "access_key": "the-id",
    "secret_key": "the-secret",
}
MODEL = {"name": "iris", "format": "sklearn", "location": "s3://models/iris", "replicas": "1"}


def names(answer):
    return re.findall(r'<td class="name"><a [^>]*>([^<]*)', answer.body)


def test_jobs_of_every_kind_are_listed_filtered_suspended_and_deleted(team, operator, editor):
    jobs = [smallest(kind, role(), name=kind.lower()) for kind in FRAMEWORKS]
    jobs += [mpi_job(version) | {"metadata": {"name": f"mpi-{version}"}} for version in ("v1", "v2beta1")]
    jobs.append(train_job("torch-distributed", name="trainjob"))
    assert {each["kind"] for each in jobs} == {name for name, kind in KINDS.items() if not kind.long_running}
    team.apply(*jobs)
    everything = sorted(each["metadata"]["name"] for each in jobs)
    eventually(lambda: sorted(names(editor.get("/"))) == everything)
    assert names(editor.get("/?q=TFJ")) == ["tfjob"]

    paths = [f"/jobs/{team.namespace}/{each['kind']}/{each['metadata']['name']}" for each in jobs]
    uids = [editor.get(path).value("uid") for path in paths]
    for action, state, left in (
        ("suspend", "Suspended", everything),
        ("resume", "Suspended", []),
        ("delete", "", []),
    ):
        for path, uid in zip(paths, uids, strict=True):
            assert f"{path}/{action}" in editor.get(path).body
            assert editor.post(f"{path}/{action}", uid="a-namesakes").status == 409
            assert editor.post(f"{path}/{action}", uid=uid).status == 303
        eventually(lambda: sorted(names(editor.get(f"/?state={state}"))) == left)  # noqa: B023
    assert "may have been deleted" in editor.get(paths[0]).text


def test_a_jobs_page_tells_its_attempts_and_shows_messages_as_text(team, operator, editor):
    team.apply(
        job(
            Master=role(),
            Worker=role(),
            annotations={"slipway.dev/restart": "gang"},
            run_policy={"backoffLimit": 1},
        )
    )
    team.report(running(), *team.pods(2))
    team.reaches("Running")
    first = team.uids()
    team.report(exited(137, reason="OOMKilled"), "job-worker-0")
    eventually(lambda: len(uids := team.uids()) == 2 and not set(uids.values()) & set(first.values()))
    team.report({"phase": "Failed", "reason": "Evicted", "message": MARKUP}, "job-master-0")
    team.reaches("Failed")
    team.event("PyTorchJobFailed")

    page = editor.get(f"/jobs/{team.namespace}/PyTorchJob/job")
    assert team.slipway("why", "job").stdout.splitlines()[0] in page.text
    assert "first replica to fail in attempt 0 was job-worker-0, which failed with exit code 137" in page.text
    steps = [
        each for each in re.findall(r"<li[^>]*><b>([^<]*)", page.body) if each != "All replicas were running"
    ]
    assert steps == [
        "Created",
        "Started",
        "First failure",
        "Restarting",
        "Attempt 1 began",
        "Last failure",
        "Failed",
    ]
    assert f"job-master-0 was evicted: {MARKUP} Failed" in page.text
    assert "PyTorchJobFailed (warning)" in page.text
    listing = eventually(lambda: MARKUP in (answer := editor.get("/")).text and answer)
    assert MARKUP not in page.body + listing.body


def test_a_job_in_a_queue_is_left_for_kueue_to_suspend_but_a_model_can_be_stopped(team, editor):
    team.apply(job(Master=role(), run_policy={"suspend": True}), service(model()))
    path = f"/jobs/{team.namespace}/PyTorchJob/job"
    before = editor.get(path)
    team.kubectl("label", "pytorchjob/job", "isvc/model", "kueue.x-k8s.io/queue-name=gpus")
    after = editor.get(path)
    assert [f"{path}/resume" in each.body for each in (before, after)] == [True, False]
    assert "Kueue suspends and resumes it, in the queue gpus" in after.text
    assert editor.post(f"{path}/resume", uid=before.value("uid")).status == 409
    assert team.get("pytorchjob/job")["spec"]["runPolicy"]["suspend"]
    assert editor.post(f"{path}/delete", uid=before.value("uid")).status == 303
    assert "/model/suspend" in editor.get(f"/models/{team.namespace}/InferenceService/model").body


def test_a_long_list_comes_a_page_at_a_time(team, editor):
    many = [job(name=f"job-{number}", Master=role()) for number in range(101)]
    team.kubectl("create", "--validate=false", "-f", "-", input="".join(map(json.dumps, many)))
    pages = [names(editor.get(f"/?page={number}")) for number in (1, 2)]
    assert (list(map(len, pages)), len({*pages[0], *pages[1]})) == ([100, 1], 101)
    team.kubectl("delete", "--raw", f"/apis/kubeflow.org/v1/namespaces/{team.namespace}/pytorchjobs")


def test_submitted_yaml_is_checked_by_line_and_applied_whole_or_not_at_all(team, editor):
    def submit(text, **fields):
        return editor.post("/submit", yaml=text, **{"namespace": team.namespace} | fields)

    good = yaml.safe_dump(job(Master=role()))
    bad = "\n# </textarea>\n" + good.replace("image:", "imag:", 1)
    problems = json.loads(team.slipway("check", "-o", "json", "-", input=bad).stdout)["problems"]
    answer = submit(bad)
    assert answer.status == 422
    assert "did you mean 'image'?" in answer.text
    for each in problems:
        assert f"line {each['line']}: {each['cause']}; {each['remedy']} {each['path']}" in answer.text
    assert unescape(re.search(r"(?s)<textarea[^>]*>\n(.*?)</textarea>", answer.body)[1]) == bad
    assert (submit("").marked, submit(good, namespace="No!").marked) == (["yaml"], ["namespace"])
    assert "Valid" in submit(good, intent="preview").text
    assert submit("#" * 5_000_000).status == 413
    forbidden = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "mine"}}
    assert "nothing was changed" in submit(f"{good}---\n{json.dumps(forbidden)}").text
    assert team.all("pytorchjobs") == {}

    assert submit(good).headers["Location"] == f"/jobs/{team.namespace}/PyTorchJob/job"
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    assert "Applied ConfigMap settings" in submit(json.dumps(settings)).text


def test_a_connection_is_made_in_open_data_hubs_layout_and_its_keys_never_come_back(team, editor):
    fields = CONNECTION | {"namespace": team.namespace}
    bad = {
        "name": "My bucket",
        "endpoint": "http://me:pw@minio",
        "bucket": "s3://models",
        "access_key": "",
        "region": "a b",
    }
    for name, typed in bad.items():
        answer = editor.post("/connections/new", **fields | {name: typed})
        assert (answer.marked, answer.value(name), "the-secret" in answer.body) == ([name], typed, False)
    assert editor.post("/connections/new", **fields).status == 303
    assert editor.post("/connections/new", **fields).marked == ["name"]

    stored = team.get("secret/bucket")
    assert stored["metadata"]["labels"] == {
        "opendatahub.io/dashboard": "true",
        "opendatahub.io/managed": "true",
    }
    assert {key: b64decode(value).decode() for key, value in stored["data"].items()} == {
        "AWS_ACCESS_KEY_ID": "the-id",
        "AWS_SECRET_ACCESS_KEY": "the-secret",
        "AWS_S3_ENDPOINT": "http://minio:9000",
        "AWS_S3_BUCKET": "models",
    }
    shown = editor.get("/connections").body + editor.get("/deploy").body
    assert "http://minio:9000" in shown
    secrets = ["the-id", "the-secret", stored["data"]["AWS_SECRET_ACCESS_KEY"]]
    assert not any(each in shown for each in secrets)

    team.kubectl("create", "secret", "generic", "other")
    for name, status in (("other", 409), ("bucket", 303)):
        uid = team.get(f"secret/{name}")["metadata"]["uid"]
        assert editor.post(f"/connections/{team.namespace}/{name}/delete", uid=uid).status == status
    assert team.all("secrets").keys() == {"other"}


def test_the_deploy_form_marks_the_field_at_fault_and_keeps_the_rest(team, editor):
    team.apply(service(model(), name="taken"))
    mistakes = [
        ("name", ""),
        ("name", "9 lives"),
        ("name", "x" * 60),
        ("name", "taken"),
        ("namespace", "../other"),
        ("format", ""),
        ("format", "unheard-of"),
        ("runtime", "vllm-cpu-runtime"),
        ("runtime", "gone"),
        ("location", ""),
        ("location", "models/iris"),
        ("location", "nosuch://models/iris"),
        ("location", "hf://gpt2"),
        ("location", "s3://"),
        ("location", "s3://a b/c"),
        ("connection", "gone"),
        ("hardware", "gone"),
        ("replicas", "0"),
        ("replicas", "many"),
    ]
    for name, typed in mistakes:
        fields = MODEL | {"namespace": team.namespace, name: typed}
        answer = editor.post("/deploy", **fields)
        assert (answer.status, answer.marked) == (422, [name]), typed
        assert all(answer.value(each) == fields[each] for each in ("name", "location", "replicas"))
        if name in ("format", "runtime", "connection", "hardware"):
            assert f'<option value="{typed}" selected>' in answer.body
    assert team.all("inferenceservices").keys() == {"taken"}

    fields = MODEL | {"namespace": team.namespace, "format": "vLLM", "hardware": "amd.com/gpu", "count": 1}
    assert "These do: vllm-rocm-runtime" in editor.post("/deploy", **fields, intent="preview").text


def test_a_viewer_who_cannot_reach_a_model_still_gets_a_request(dashboard, team, token_of):
    team.apply(service(model("huggingface")))
    status = {"url": "http://model.example", "conditions": [{"type": "Ready", "status": "True"}]}
    team.patch("isvc/model", {"status": status}, "--subresource=status")
    viewer = dashboard.stranger.adding(Authorization=f"Bearer {token_of('view')}")
    page = viewer.get(f"/models/{team.namespace}/InferenceService/model")
    question = '{"messages": [{"role": "user", "content": "Hi"}], "temperature": 0.25}'
    refusal = viewer.ask("POST", f"/models/{team.namespace}/InferenceService/model/chat", question)
    for text in (page.text, refusal.body):
        assert ("may not chat with it from here" in text, "services/proxy" in text) == (True, False)
    assert page.shown("curl").startswith("curl http://model.example/v1/chat/completions")


@pytest.mark.usefixtures("foreign_kinds")
def test_the_form_applies_the_yaml_that_it_shows_and_the_operator_follows_it(team, operator, admin):
    profile = {
        "apiVersion": "infrastructure.opendatahub.io/v1",
        "kind": "HardwareProfile",
        "metadata": {"name": "big", "annotations": {"opendatahub.io/display-name": "Three cores"}},
        "spec": {"identifiers": [{"identifier": "cpu", "defaultCount": 3}]},
    }
    team.apply(profile, runtime("mine"))
    fields = MODEL | {
        "namespace": team.namespace,
        "connection": "bucket",
        "location": "/iris",
        "replicas": "2",
    }
    admin.post("/connections/new", **CONNECTION, namespace=team.namespace)
    wishes = {
        "profiled": ({"hardware": f"HardwareProfile/{team.namespace}/big"}, "cpu", "3"),
        "accelerated": ({"hardware": "nvidia.com/gpu", "count": "2"}, "nvidia.com/gpu", "2"),
    }
    for name, (hardware, resource, amount) in wishes.items():
        preview = admin.post("/deploy", **fields | hardware | {"name": name}, intent="preview")
        assert ("It would be mine" in preview.text, "Three cores" in preview.text) == (True, True)
        shown = yaml.safe_load(preview.shown("manifest"))
        assert name not in team.all("inferenceservices")
        path = admin.post("/deploy", **fields | hardware | {"name": name}).headers["Location"]
        stored = team.get(f"isvc/{name}")
        assert (stored["spec"], shown["metadata"].items() <= stored["metadata"].items()) == (
            shown["spec"],
            True,
        )
        spec = eventually(lambda: team.all("deployments").get(f"{name}-predictor"))["spec"]  # noqa: B023
        pod = spec["template"]["spec"]
        assert pod["containers"][0]["resources"]["limits"][resource] == amount
        assert stored["spec"]["predictor"]["minReplicas"] == 2
        assert {"name": "bucket", "key": "AWS_SECRET_ACCESS_KEY"} in [
            each.get("valueFrom", {}).get("secretKeyRef") for each in pod["initContainers"][0]["env"]
        ]

    uid = stored["metadata"]["uid"]
    admin.post(f"{path}/suspend", uid=uid)
    eventually(lambda: "accelerated is Stopped" in admin.get(path).text)
    assert (
        "not ready"
        in admin.ask("POST", f"{path}/chat", '{"messages": [{"role": "user", "content": ""}]}').text
    )
    admin.post(f"{path}/resume", uid=uid)
    eventually(lambda: "accelerated is NotReady" in admin.get(path).text)

    runtimes = admin.get(f"/runtimes?namespace={team.namespace}").text
    assert all(each["metadata"]["name"] in runtimes for each in cluster_runtimes({}))
    assert f"mine, only in {team.namespace} sklearn" in runtimes
    assert "(gRPC) tgis-grpc-runtime pytorch grpc nvidia.com/gpu" in runtimes


def test_the_platform_page_has_components_versions_and_applications(plane, team, operator, admin):
    kinds = [{"group": "kubeflow.org", "kind": "PyTorchJob"}]
    spec = {"componentKinds": kinds, "selector": {}, "descriptor": {"version": MARKUP}}
    application = {"apiVersion": "app.k8s.io/v1beta1", "kind": "Application", "metadata": {"name": "ours"}}
    team.apply(job(Master=role()), application | {"spec": spec})
    team.has("application/ours", "Ready", "False", "1 of 1")

    page = admin.get(f"/platform?namespace={team.namespace}")

    version = json.loads(plane.kubectl("get", "--raw", "/version").stdout)["gitVersion"]
    assert f"Kubernetes {version}" in page.text
    assert ("kserve Available" in page.text, all(kind in page.text for kind in KINDS)) == (True, True)
    assert f"ours Not ready {team.namespace} {MARKUP} 0/1" in page.text
    assert MARKUP not in page.body
