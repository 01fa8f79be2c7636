import json

import pytest
import yaml

from scripts.generate_kubernetes_schemas import TARGET, generate
from slipway.manifests.reader import read_documents
from tests.builders import FRAMEWORKS, job, role, smallest
from tests.harness.commands import run
from tests.harness.corpus import corpus_file, job_files
from tests.harness.rights import grant
from tests.harness.waiting import eventually


def test_the_kubernetes_schemas_are_those_of_a_real_server(plane):
    assert generate(lambda path: plane.kubectl("get", "--raw", path).stdout) == json.loads(TARGET.read_text())


def with_template(template, kind="PyTorchJob", name="Master"):
    roles = {name: role(), "Worker": role()}
    manifest = job(kind, **roles)
    roles[name]["template"] = template
    return manifest


REFUSED = {
    "a misspelled field": (job(Master=role(comand=["x"])), "comand"),
    "a wrong type": (job(Master=role("1")), "integer"),
    "an unknown role": (job(Boss=role()), "Master, Worker"),
    "no role": (job(), "at least one role"),
    "two masters": (job(Master=role(2)), "exactly 1"),
    "no workers and no master": (job(Worker=role(0)), "at least 1"),
    "no main container": (job(Master=role(name="main")), "named pytorch"),
    "no image": (job(Master=role(image=None)), "containers[0].image: Required value"),
    "no containers": (with_template({"spec": {}}), "containers: Required value"),
    "no pod spec": (with_template({}), "template.spec: Required value"),
    "a launcher with no container": (
        with_template({"spec": {"containers": []}}, "MPIJob", "Launcher"),
        "needs a container",
    ),
    "a name too long for four digits": (job(name="j" * 52, Worker=role(1001)), "too long"),
    "a long name": (job(name="j" * 54, Worker=role(11)), "too long"),
    "a name with a dot": (job(name="a.b", Master=role()), "no dots"),
    "elastic with no workers": (job(Master=role(), spec={"elasticPolicy": {}}), "needs a Worker"),
    "both process counts": (
        job(Worker=role(), spec={"nprocPerNode": "1", "elasticPolicy": {"nProcPerNode": 1}}),
        "not both",
    ),
    "no tracker": (job("XGBoostJob", Worker=role()), "exactly 1"),
    "chief and master": (job("TFJob", Chief=role(), Master=role()), "not both"),
    "an unknown manager": (job(Master=role(), run_policy={"managedBy": "me"}), "Unsupported value"),
    "a bad restart policy": (job(Master=role(1, "Sometimes")), "Unsupported value"),
}


def test_the_server_and_check_refuse_the_same_jobs(team):
    for case, (manifest, message) in REFUSED.items():
        result = team.apply(manifest, check=False)
        assert result.returncode != 0, case
        assert message in result.stderr, case
        assert run("slipway", "check", "-", input=json.dumps(manifest), check=False).returncode == 2, case


def test_the_server_takes_what_a_pod_would_and_defaults_run_policy_for_the_sdk(team):
    master = role(resources={"limits": {"cpu": 0.5}}, metadata={"creationTimestamp": None})
    team.apply(job(name="j" * 54, Master=master, Worker=role(10)))
    assert team.get(f"pytorchjob/{'j' * 54}")["spec"]["runPolicy"] == {"suspend": False}


def test_pod_fields_that_the_server_lacks_are_stored_and_left_to_it_to_judge(team, operator):
    volumes = [{"name": "scratch", "emptyDir": {"mode": 0o1777}}]
    team.apply(job(Master=role(pod={"volumes": volumes, "checkpointPolicy": {"every": "10m"}})))
    refusal = team.says("cannot create pod")
    assert "spec.checkpointPolicy" in refusal
    assert "spec.volumes[0].emptyDir.mode" in refusal
    team.apply(job(name="slip", Master=role(pod={"nodeSelecter": {"a": "b"}})))
    team.says("did you mean 'nodeSelector'?", "pytorchjob/slip")


def test_a_job_cannot_be_handed_to_another_manager(team):
    team.apply(job(Master=role()))
    result = team.patch(
        "pytorchjob/job", {"spec": {"runPolicy": {"managedBy": "kueue.x-k8s.io/multikueue"}}}, check=False
    )
    assert "cannot be changed" in result.stderr


def test_plain_scalars_are_typed_as_kubectl_types_them(plane):
    words = [
        "1e-3",
        "1e3",
        "y",
        "Off",
        "yES",
        "0755",
        "089",
        "0o17",
        "0x1F",
        "1_000",
        "+1",
        ".5",
        "12:30",
        "2030-01-01",
        "1.2.3",
    ]
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\nwords:\n" + "".join(
        f"- {word}\n" for word in words
    )
    theirs = plane.kubectl("label", "--local", "-f", "-", "a=b", "-o", "json", input=text).stdout
    assert read_documents("", text.encode())[0][0].value["words"] == json.loads(theirs)["words"]


@pytest.mark.parametrize("kind", FRAMEWORKS)
def test_template_metadata_is_stored_and_reaches_the_pods(team, operator, kind):
    metadata = {"labels": {"custom-label": "test"}, "annotations": {"sidecar.istio.io/inject": "false"}}
    grant(team, "exec")
    team.apply(smallest(kind, role(metadata=metadata)))
    assert_metadata_kept(team, f"{kind}/job", FRAMEWORKS[kind].roles_key)


def test_the_manifest_that_once_lost_its_metadata_keeps_it(make_team, start_operator):
    file = corpus_file("tfjob/pod-template-metadata.yaml")
    team = make_team("kubeflow-user-example-com")
    start_operator(namespace=team.namespace)
    team.plane.kubectl("apply", "-f", file)
    assert_metadata_kept(team, "tfjob/test-tfjob", "tfReplicaSpecs")


def assert_metadata_kept(team, target, roles_key):
    (stored,) = team.get(target)["spec"][roles_key].values()
    for holder in (stored["template"], *team.pods(stored["replicas"]).values()):
        assert holder["metadata"]["labels"]["custom-label"] == "test"
        assert holder["metadata"]["annotations"]["sidecar.istio.io/inject"] == "false"


def includes(whole, part):
    """The server adds defaults, and writes quantities as text."""
    if isinstance(part, dict):
        wanted = {key: value for key, value in part.items() if value not in (None, "", False)}
        return all(key in whole and includes(whole[key], value) for key, value in wanted.items())
    if isinstance(part, list):
        return len(whole) >= len(part) and all(map(includes, whole, part))
    return str(whole) == str(part)


@pytest.mark.slow
def test_every_job_in_the_corpus_gets_the_pods_that_it_asks_for_and_that_render_shows(team, start_operator):
    corpus_file("README.md")
    grant(team, "exec")
    start_operator().ready()
    for file in job_files():
        manifest = yaml.safe_load(file.read_text())
        manifest["metadata"].pop("namespace", None)
        # Several files use one name.
        manifest["metadata"]["name"] += f"-{file.stem}"[:12].rstrip("-") + "-x"
        team.apply(manifest)
        name = manifest["metadata"]["name"]
        roles = manifest["spec"][FRAMEWORKS[manifest["kind"]].roles_key]
        asked = {
            f"{name}-{key.lower()}{'' if key == 'Launcher' else f'-{i}'}": each["template"]
            for key, each in roles.items()
            for i in range(each["replicas"])
        }
        if "Launcher" in roles:
            # The launcher waits until the workers are ready.
            workers = asked.keys() - {f"{name}-launcher"}
            eventually(lambda workers=workers: workers <= team.all("pods").keys())
            team.report({"conditions": [{"type": "Ready", "status": "True"}]}, *workers)
        pods = eventually(lambda asked=asked: asked.keys() <= (pods := team.all("pods")).keys() and pods)
        assert {each for each in pods if each.startswith(f"{name}-")} == asked.keys()
        assert all(includes(pods[each], template) for each, template in asked.items())
        for child in json.loads(team.slipway("render", "-", "-o", "json", input=json.dumps(manifest)).stdout)[
            "items"
        ]:
            del child["metadata"]["ownerReferences"][0]["uid"]
            # A digest covers that UID too.
            child["metadata"].get("annotations", {}).pop("slipway.dev/digest", None)
            # Only a cluster makes keys.
            child = child | {"data": {}} if child["kind"] == "Secret" else child
            found = pods.get(child["metadata"]["name"]) if child["kind"] == "Pod" else None
            assert includes(found or team.get(f"{child['kind']}/{child['metadata']['name']}"), child)
