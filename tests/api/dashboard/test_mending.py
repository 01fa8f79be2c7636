"""Editing models and connections, and callers' tokens, over plain HTTP beside a real API server."""

import re
from base64 import b64decode
from html import unescape

import pytest
import yaml

from tests.builders import model, service

AUTH = "security.opendatahub.io/enable-auth"
CONNECTION = {"name": "minio", "bucket": "models", "access_key": "the-id", "secret_key": "the-secret"}


def fields_of(page):
    """What a browser would send from the page's form, untouched."""
    fields = {}
    for tag in re.findall(r"<input [^>]*>", page.body):
        name = re.search(r'name="(\w+)"', tag)[1]
        value = re.search(r'\svalue="([^"]*)"', tag)
        fields[name] = unescape(value[1]) if value else "on" * (" checked" in tag)
    for name, options in re.findall(r'(?s)<select[^>]*name="(\w+)"(.*?)</select>', page.body):
        fields[name] = unescape(re.search(r'value="([^"]*)" selected', options)[1])
    for text in re.findall(r'(?s)<textarea id="yaml"[^>]*>\n(.*?)</textarea>', page.body):
        fields["yaml"] = unescape(text)
    return fields


@pytest.fixture
def path(team):
    return f"/models/{team.namespace}/InferenceService/model"


def stored(team):
    found = team.get("isvc/model")
    return found["metadata"]["annotations"], found["spec"]


def test_the_form_keeps_what_it_does_not_show_and_what_others_change_meanwhile(team, editor, path):
    manifest = service(model(storageUri="s3://models/irs", args=["--workers=2"], runtime="not-listed"))
    manifest["spec"]["predictor"] |= {"nodeSelector": {"disk": "ssd"}, "maxReplicas": 2}
    manifest["metadata"]["annotations"] = {"note": "<b>mine</b>"}
    team.apply(manifest)
    shown = editor.get(path)
    assert yaml.safe_load(shown.shown("manifest"))["spec"] == manifest["spec"]
    assert ("last-applied" in shown.body, "<b>mine" in shown.body) == (False, False)

    fields = fields_of(editor.get(f"{path}/edit"))
    assert (fields["location"], fields["runtime"], fields["most"]) == ("s3://models/irs", "not-listed", "2")
    before = stored(team)
    assert editor.post(f"{path}/edit", **fields).status == 303
    mistakes = {"location": "iris", "replicas": "0", "most": "many", "canary": "101", "runtime": "gone"}
    for name, typed in mistakes.items():
        assert editor.post(f"{path}/edit", **fields | {name: typed}).marked == [name]
    assert editor.post(f"{path}/edit", **fields | {"replicas": "3"}).marked == ["replicas"]
    assert editor.post(f"{path}/edit", **fields | {"uid": "a-namesakes"}).status == 409
    mended = fields | {"location": "s3://models/iris"}
    preview = editor.post(f"{path}/edit", **mended, intent="preview").body
    assert re.findall(r"<(ins|del)>. +(.*)", preview) == [
        ("del", "storageUri: s3://models/irs"),
        ("ins", "storageUri: s3://models/iris"),
    ]
    assert stored(team) == before

    team.patch("isvc/model", {"spec": {"predictor": {"maxReplicas": 5}}})
    annotations, spec = stored(team)
    assert editor.post(f"{path}/edit", **mended).headers["Location"] == path
    spec["predictor"]["model"]["storageUri"] = "s3://models/iris"
    assert stored(team) == (annotations, spec)
    refusal = editor.post(f"{path}/edit", **fields | {"most": "3"})
    assert "Someone else has changed spec.predictor.maxReplicas" in refusal.text
    assert (refusal.value("most"), stored(team)) == ("3", (annotations, spec))


def test_the_yaml_is_checked_by_line_and_a_field_that_is_taken_out_goes(
    team, dashboard, editor, token_of, path
):
    team.apply(service(model(storageUri="s3://models/iris", args=["--workers=2"])))
    fields = fields_of(editor.get(f"{path}/yaml"))

    def save(old, new):
        assert old in fields["yaml"]
        return editor.post(f"{path}/yaml", **fields | {"yaml": fields["yaml"].replace(old, new)})

    before = stored(team)
    assert "did you mean 'storageUri'?" in save("storageUri", "storageUrl").text
    assert "line 4: cannot be changed" in save("name: model", "name: other").text
    assert "must be the one InferenceService" in save(fields["yaml"], "").text
    viewer = dashboard.stranger.adding(Authorization=f"Bearer {token_of('view')}")
    assert (viewer.post(f"{path}/yaml", **fields).status, "/edit" in viewer.get(path).body) == (403, False)
    assert (stored(team), team.all("inferenceservices").keys()) == (before, {"model"})

    assert save("      args:\n      - --workers=2\n", "").status == 303
    del before[1]["predictor"]["model"]["args"]
    assert stored(team) == before


def test_a_connection_names_its_models_and_mending_it_ends_their_wait(team, editor, path):
    editor.post("/connections/new", **CONNECTION, namespace=team.namespace, region="eu-west-1")
    team.patch("secret/minio", {"stringData": {"AWS_S3_ENDPOINT": "http://me:pw@minio", "OTHER": "kept"}})
    team.apply(service(model(storage={"key": "minio", "path": "iris"})), service(model(), name="unrelated"))
    listing = editor.get("/connections")
    assert (f'<a href="{path}">' in listing.body, "unrelated" in listing.body) == (True, False)
    assert "Delete minio? model uses it." in listing.text

    backing_off = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "restartCount": 4}
    pods = {
        "failing": ("storage-initializer", backing_off),
        "retrying": ("storage-initializer", {"state": {"running": {}}, "restartCount": 4}),
        "loading": ("storage-initializer", {"state": {"running": {}}, "restartCount": 0}),
        "crashing": ("other", backing_off),
    }
    for name, (container, status) in pods.items():
        metadata = {"name": name, "labels": {"serving.kserve.io/inferenceservice": "model"}}
        spec = {
            "initContainers": [{"name": container, "image": "a"}],
            "containers": [{"name": "a", "image": "a"}],
        }
        team.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        blank = {"name": container, "image": "a", "imageID": "", "ready": False}
        team.report({"initContainerStatuses": [blank | status]}, name)
    edit = f"/connections/{team.namespace}/minio/edit"
    assert all(each in editor.get(path).body for each in (edit, "Try again now"))

    page = editor.get(edit)
    assert not any(each in page.body for each in ("the-id", "the-secret", "pw@"))
    fields = fields_of(page)
    assert editor.post(edit, **fields | {"bucket": ""}).marked == ["bucket"]
    assert editor.post(edit, **fields | {"uid": "a-namesakes", "secret_key": "x"}).status == 409
    assert team.all("pods").keys() == pods.keys()
    assert editor.post(edit, **fields | {"secret_key": "mended", "region": ""}).status == 303
    assert {key: b64decode(value).decode() for key, value in team.get("secret/minio")["data"].items()} == {
        "AWS_ACCESS_KEY_ID": "the-id",
        "AWS_SECRET_ACCESS_KEY": "mended",
        "AWS_S3_ENDPOINT": "http://me:pw@minio",
        "AWS_S3_BUCKET": "models",
        "OTHER": "kept",
    }
    assert team.all("pods").keys() == {"loading", "crashing"}
    assert editor.post(f"{path}/retry", uid=editor.get(path).value("uid")).status == 303
    assert team.all("pods").keys() == {"loading"}
    assert "Try again now" not in editor.get(path).body
    team.kubectl("create", "secret", "generic", "other")
    assert editor.get(f"/connections/{team.namespace}/other/edit").status == 404


def test_a_token_opens_only_its_own_model_until_it_is_revoked(team, dashboard, editor, token_of, path):
    def may_get(token, name):
        return team.kubectl("get", f"isvc/{name}", f"--token={token}", check=False).returncode == 0

    typed = {"format": "sklearn", "location": "s3://models/iris", "auth": "on", "sleeps": "on", "most": "2"}
    assert editor.post("/deploy", **typed, name="model", namespace=team.namespace).status == 303
    team.apply(service(model(), name="other"))
    annotations, spec = stored(team)
    assert (annotations[AUTH], spec["predictor"]["minReplicas"], spec["predictor"]["maxReplicas"]) == (
        "true",
        0,
        2,
    )

    fields = fields_of(editor.get(f"{path}/tokens"))
    assert "an administrator of the namespace can" in editor.post(f"{path}/tokens", **fields).text
    assert "model-sa" not in team.all("serviceaccounts")
    owner = dashboard.stranger.adding(Authorization=f"Bearer {token_of('admin')}")
    assert owner.post(f"{path}/tokens", **fields | {"lifetime": "for ever"}).marked == ["lifetime"]
    first = owner.post(f"{path}/tokens", **fields).shown("token")
    assert (may_get(first, "model"), may_get(first, "other")) == (True, False)
    assert first not in owner.get(f"{path}/tokens").body

    # The API server remembers a token for ten seconds once it is used, so this one is not used before.
    lost = editor.post(f"{path}/tokens", **fields).shown("token")
    assert editor.post(f"{path}/tokens/revoke", **fields).status == 303
    fresh = editor.post(f"{path}/tokens", **fields).shown("token")
    assert (may_get(fresh, "model"), may_get(lost, "model")) == (True, False)


def test_the_other_kinds_that_serve_have_a_page_and_are_edited_as_yaml(team, editor):
    steps = [{"serviceName": "old"}]
    kinds = {
        "InferenceGraph": ({"nodes": {"root": {"routerType": "Sequence", "steps": steps}}}, "instances"),
        "LLMInferenceService": ({"model": {"uri": "hf://a/old", "name": "a/b"}}, '"model": "a/b"'),
    }
    for kind, (spec, asked) in kinds.items():
        header = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": kind, "metadata": {"name": "mine"}}
        team.apply(header | {"spec": spec})
        status = {"url": "http://mine.example", "conditions": [{"type": "Ready", "status": "True"}]}
        team.patch(f"{kind}/mine", {"status": status}, "--subresource=status")
        path = f"/models/{team.namespace}/{kind}/mine"
        assert asked in editor.get(path).shown("curl")
        assert editor.get(f"{path}/edit").headers["Location"] == f"{path}/yaml"
        fields = fields_of(editor.get(f"{path}/yaml"))
        assert (
            editor.post(f"{path}/yaml", **fields | {"yaml": fields["yaml"].replace("old", "new")}).status
            == 303
        )
        assert team.get(f"{kind}/mine")["spec"] == yaml.safe_load(yaml.safe_dump(spec).replace("old", "new"))


def test_only_the_canary_that_was_shown_is_promoted_and_only_when_it_is_ready(team, editor, path):
    def report(generation, ready):
        revisions = {"latestCreatedRevision": "two", "latestRolledoutRevision": "one"}
        components = {"predictor": revisions | {"latestReadyRevision": ready}}
        status = {"observedGeneration": generation, "components": components}
        team.patch("isvc/model", {"status": status}, "--subresource=status")

    def press(action, **fields):
        sent = {"uid": uid, "key": "predictor", "revision": "two"} | fields
        status = editor.post(f"{path}/canary/{action}", **sent).status
        return status, stored(team)[1]["predictor"]["canaryTrafficPercent"]

    manifest = service(model(storageUri="s3://models/iris"))
    manifest["spec"]["predictor"]["canaryTrafficPercent"] = 10
    team.apply(manifest)
    report(1, "one")
    page = editor.get(path)
    uid = page.value("uid")
    assert ("Roll back" in page.text, "Promote" in page.text) == (True, False)
    assert [press("promote"), press("share", percent="100")] == [(409, 10)] * 2
    report(1, "two")
    assert (press("promote", revision="one"), press("share", percent="ten")) == ((409, 10), (400, 10))
    assert press("share", percent="50") == (303, 50)
    # The status has yet to say which revision the changed spec stands for.
    assert press("promote") == (409, 50)
    report(2, "two")
    assert press("promote") == (303, 100)
