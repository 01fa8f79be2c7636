import json

import pytest

from slipway.cli.main import main
from tests.builders import job, role, train_job
from tests.harness import CHECKOUT
from tests.harness.corpus import job_files
from tests.unit.manifests.samples import CONTAINER, JOB, with_container

ROLES = "spec.pytorchReplicaSpecs"
MISTAKES = {
    "misspelled": (JOB.replace("command", "comand"), 14, f"{CONTAINER}.comand", "did you mean 'command'?"),
    "misspelled and required": (
        JOB.replace("image:", "imgae:", 1),
        13,
        f"{CONTAINER}.imgae",
        "did you mean 'image'?",
    ),
    "snake case": (JOB + "  run_policy: {}\n", 15, "spec.run_policy", "did you mean 'runPolicy'?"),
    "another kind's key": (
        JOB.replace("pytorchReplica", "tfReplica"),
        6,
        "spec.tfReplicaSpecs",
        "'pytorchReplicaSpecs'",
    ),
    "too high": (
        JOB + "  backoffLimit: 1\n",
        15,
        "spec.backoffLimit",
        "move it to spec.runPolicy.backoffLimit",
    ),
    "too low": (
        with_container("volumes: []"),
        15,
        f"{CONTAINER}.volumes",
        f"move it to {ROLES}.Master.template.spec.volumes",
    ),
    "a level left out": (
        JOB.replace("        spec:\n", ""),
        10,
        f"{ROLES}.Master.template.containers",
        "template.spec.containers",
    ),
    "quoted number": (
        JOB.replace("replicas: 1", 'replicas: "1"'),
        8,
        f"{ROLES}.Master.replicas",
        "without quotes",
    ),
    "unquoted number": (
        with_container("env: [{name: LR, value: 1e-3}]"),
        15,
        f"{CONTAINER}.env[0].value",
        "in quotes",
    ),
    "text for a list": (with_container("args: --fast"), 15, f"{CONTAINER}.args", "dash"),
    "bad quantity": (
        with_container("resources: {limits: {memory: 4GB}}"),
        15,
        f"{CONTAINER}.resources.limits.memory",
        "4Gi",
    ),
    "bad choice": (
        JOB + "      restartPolicy: never\n",
        15,
        f"{ROLES}.Master.restartPolicy",
        "did you mean 'Never'?",
    ),
    "negative": (JOB + "  runPolicy: {backoffLimit: -1}\n", 15, "spec.runPolicy.backoffLimit", "0 or more"),
    "unknown role": (JOB.replace("Master", "Workers"), 7, f"{ROLES}.Workers", "did you mean 'Worker'?"),
    "two masters": (JOB.replace("replicas: 1", "replicas: 2"), 8, f"{ROLES}.Master.replicas", "use 1"),
    "main container": (JOB.replace("name: pytorch", "name: main"), 12, f"{CONTAINER}.name", "'pytorch'"),
    "unknown volume": (
        with_container("volumeMounts: [{name: d, mountPath: /d}]"),
        15,
        f"{CONTAINER}.volumeMounts[0].name",
        "volumes",
    ),
    "name too long": (JOB.replace("name: job", "name: " + "j" * 55), 4, "metadata.name", "shorten it by 1"),
    "prefix too long": (
        JOB.replace("name: job", "generateName: " + "j" * 50),
        4,
        "metadata.generateName",
        "shorten it by 1",
    ),
    "name with a dot": (JOB.replace("name: job", "name: v1.2"), 4, "metadata.name", "lower-case"),
    "misspelled kind": (JOB.replace("PyTorchJob", "PytorchJob"), 2, "kind", "did you mean 'PyTorchJob'?"),
    "old version": (JOB.replace("org/v1", "org/v1beta2"), 1, "apiVersion", "kubeflow.org/v1"),
    "misspelled apiVersion": (JOB.replace("apiVersion", "apiversion"), 1, "apiversion", "'apiVersion'"),
    "duplicate key": (with_container("image: other"), 15, f"{CONTAINER}.image", "keep one"),
    "the same job twice": (f"{JOB}---\n{JOB}", 19, "metadata.name", "rename one"),
    "a tab": (JOB.replace("  name: job", "\tname: job"), 4, "", "not tabs"),
    "an open bracket": (JOB.replace('"]', '"'), 15, "", "brackets"),
    "a placeholder": (JOB.replace("name: job", "name: {{ name }}"), 4, "metadata.name", "placeholder"),
    "not UTF-8": (JOB.replace("🚢", "").encode("cp1252"), 14, "", "UTF-8"),
}


@pytest.mark.parametrize(("content", "line", "path", "remedy"), MISTAKES.values(), ids=MISTAKES)
def test_one_mistake_gives_one_problem_with_its_place_and_remedy(cli, content, line, path, remedy):
    code, out, _ = cli(content, "check", "-o", "json")
    (problem,) = json.loads(out)["problems"]
    assert (code, problem["file"], problem["line"], problem["path"]) == (2, "job.yaml", line, path)
    assert remedy in problem["remedy"]


@pytest.mark.parametrize(
    ("spec", "annotation"),
    [
        ({"ttlSecondsAfterFinished": 60}, "slipway.dev/ttl"),
        ({"runPolicy": {"ttlSecondsAfterFinished": 60}}, "slipway.dev/ttl"),
        ({"backoffLimit": 3}, "slipway.dev/retries"),
    ],
)
def test_a_field_of_other_jobs_leads_to_a_trainjobs_annotation(cli, spec, annotation):
    code, out, _ = cli(json.dumps(train_job(spec=spec)), "check", "-o", "json")
    (error,) = (each for each in json.loads(out)["problems"] if each["severity"] == "error")
    assert code == 2
    assert annotation in error["remedy"]


@pytest.mark.parametrize("name", ["time-to-live", "ttlSecondsAfterFinished", "ttl-seconds", "TTL"])
def test_another_name_for_the_time_to_live_leads_to_the_right_one(cli, name):
    _, _, err = cli(json.dumps(job(Master=role(), annotations={f"slipway.dev/{name}": "7d"})))
    assert "did you mean 'slipway.dev/ttl'?" in err


@pytest.mark.parametrize("command", ["check", "render", "run"])
def test_every_problem_is_listed_before_anything_starts(cli, tmp_path, command):
    content = (
        JOB.replace("command", "comand").replace("replicas: 1", "replicas: one").replace("Master", "Boss")
    )
    code, out, err = cli(content, command)
    assert (code, out) == (2, "")
    assert [line.split(": ")[0] for line in err.splitlines()] == ["job.yaml:7", "job.yaml:8", "job.yaml:14"]
    assert not (tmp_path / ".slipway").exists()


@pytest.mark.parametrize(("workers", "code"), [(10, 0), (11, 2)])
def test_the_longest_service_name_may_be_exactly_63(cli, workers, code):
    assert cli(json.dumps(job("TFJob", "j" * 54, Worker=role(workers))))[0] == code


@pytest.mark.parametrize(
    ("roles", "code", "said"),
    [
        (["worker", "ps"], 0, ""),
        (["Worker", "Tensorboard"], 0, "warning"),
        (["Chief", "Workers"], 2, "did you mean 'Worker'?"),
        (["Chief", "Master"], 2, "keep one"),
        (["Worker", "worker"], 2, "keep one"),
    ],
)
def test_tensorflows_roles(cli, roles, code, said):
    result = cli(json.dumps(job("TFJob", **{name: role() for name in roles})))
    assert result[0] == code
    assert said in result[2] if said else not result[2]


def test_what_has_no_effect_is_named_in_a_warning(cli):
    manifest = job(
        Master=role(),
        run_policy={"schedulingPolicy": {"queue": "a"}},
        annotations={"slipway.dev/service": "x"},
    )
    code, _, err = cli(json.dumps(manifest))
    assert code == 0
    assert "warning: spec.runPolicy.schedulingPolicy" in err
    assert "did you mean 'slipway.dev/services'?" in err


def test_a_flood_of_problems_is_cut_short_and_says_so(cli):
    code, _, err = cli(json.dumps(job(Master=role(args=list(range(5000))))))
    assert (code, len(err.splitlines()), "more than 200 problems" in err) == (2, 201, True)


def test_a_namespace_flag_may_not_contradict_the_file(cli):
    content = JOB.replace("  name: job", "  name: job\n  namespace: a")
    assert [cli(content, "check", "-n", namespace)[0] for namespace in "ab"] == [0, 2]


def test_a_secrets_value_is_never_shown(cli):
    code, _, err = cli(
        "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: hunter2!}, stringData: {b: 8675309}}"
    )
    assert (code, len(err.splitlines())) == (2, 2)
    assert "hunter2" not in err
    assert "8675309" not in err


@pytest.mark.parametrize(
    "file",
    [*job_files(), *sorted(CHECKOUT.glob("examples/*.yaml")), *sorted(CHECKOUT.glob("examples/*/"))],
    ids=lambda file: file.name,
)
def test_real_manifests_pass(file, capsys):
    assert main(["check", str(file)]) == 0
    # One file has a whole Pod's header in its templates.
    assert [
        line
        for line in capsys.readouterr().err.splitlines()
        if "warning" in line and "in a template" not in line
    ] == []
