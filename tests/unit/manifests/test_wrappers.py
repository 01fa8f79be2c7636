import copy
import json
import textwrap

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.manifests.files import parse_manifests
from slipway.registry.bundle import gather
from slipway.registry.wrappers.opening import open_wrappers
from slipway.submission.prepare import prepare
from slipway.submission.request import RunRequest

HEAD = """\
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata: {name: tune, namespace: team}
spec:
  parameters:
    - {name: lr, parameterType: double, feasibleSpace: {min: "0.01", max: "0.1"}}
    - {name: size, parameterType: int, feasibleSpace: {min: "1", max: "4"}}
  trialTemplate:
    primaryContainerName: pytorch
    trialParameters:
      - {name: rate, reference: lr}
      - {name: size, reference: size}
"""
JOB = """\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers:
            - name: pytorch
              image: image:1
              command: [train, "--lr=${trialParameters.rate}"]
              resources:
                limits:
                  memory: ${trialParameters.size}Gi
"""
SUCCESS = 'status.conditions.#(type=="Succeeded")#|#(status=="True")#'
CONDITIONS = (
    f"    successCondition: {SUCCESS}\n    failureCondition: {SUCCESS.replace('Succeeded', 'Failed')}\n"
)
INLINE = f"{HEAD}    trialSpec:\n{textwrap.indent(JOB, ' ' * 6)}"
ELSEWHERE = f"""\
{HEAD}{CONDITIONS}    configMap: {{configMapName: trials, configMapNamespace: team, templatePath: job.yaml}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{name: trials}}
data:
  job.yaml: |-

{textwrap.indent(JOB, " " * 4)}"""
TRAIN_JOB = f"""\
{HEAD.replace("pytorch", "node")}    trialSpec:
      apiVersion: trainer.kubeflow.org/v1alpha1
      kind: TrainJob
      spec:
        runtimeRef: {{name: torch-distributed}}
        trainer: {{command: [train, "${{trialParameters.rate}}", "${{trialParameters.size}}"]}}
"""
MPI_JOB = INLINE.replace("PyTorch", "MPI").replace("pytorchRep", "mpiRep").replace("Master", "Launcher")
COMPONENT = JOB.replace("${trialParameters.size}", "1").replace("\nspec:", "\nmetadata: {name: inner}\nspec:")
APP_WRAPPER = f"""\
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata: {{name: queued, namespace: team}}
spec:
  components:
    - template:
{textwrap.indent(COMPONENT, " " * 8)}"""
TEMPLATE = "spec.trialTemplate"
MASTER = "spec.pytorchReplicaSpecs.Master"
POD_SET = f"template.{MASTER}.template"


def beside_container(field):
    return "    primaryContainerName:", f"    {field}\n    primaryContainerName:"


def with_pod_set(pod_set):
    return APP_WRAPPER.replace("    - template:", f"    - podSets: [{pod_set}]\n      template:")


def problems(cli, text):
    _, printed, _ = cli(text, "check", "--output=json")
    return json.loads(printed)["problems"]


@pytest.mark.parametrize(
    "text",
    [
        INLINE,
        ELSEWHERE,
        ELSEWHERE.replace("\n", "\r\n"),
        TRAIN_JOB,
        MPI_JOB,
        APP_WRAPPER,
        with_pod_set(f"{{path: {POD_SET}}}"),
        ELSEWHERE + "        Worker:\n          replicas: ${trialParameters.size}\n"
        "          template: {spec: {containers: [{name: pytorch, image: i}]}}\n",
        INLINE.replace("image:1", "${trialParameters.own}").replace(
            "trialParameters:\n", "trialParameters:\n      - {name: own, reference: '${trialSpec.Name}'}\n"
        ),
    ],
)
def test_a_sound_wrapper_is_valid_with_no_warning(cli, text):
    code, printed, said = cli(text)
    assert (code, said) == (0, "")
    assert "Job in " in printed


# The file, an edit to it, the text on the line that is named, the path, and a part of the message.
FAULTS = [
    (INLINE, ("replicas:", "replica:"), "replica:", f"{TEMPLATE}.trialSpec.{MASTER}.replica", "'replicas'"),
    (ELSEWHERE, ("replicas:", "replica:"), "replica:", f"data['job.yaml'].{MASTER}.replica", "'replicas'"),
    (ELSEWHERE, ("image: image:1", "image: a: b"), "a: b", "data['job.yaml']", "broken YAML"),
    (ELSEWHERE, ("Path: job.yaml", "Path: job.yml"), "job.yml", f"{TEMPLATE}.configMap.templatePath", "mean"),
    (ELSEWHERE, ("Name: trials", "Name: other"), "other", f"{TEMPLATE}.configMap", "were not checked"),
    (ELSEWHERE, ("successCondition", "x"), "trialTemplate", f"{TEMPLATE}.successCondition", "is required"),
    (INLINE, ("kind: PyTorchJob", "kind: PytorchJob"), "Pytorch", f"{TEMPLATE}.trialSpec.kind", "PyTorchJob"),
    (INLINE, ("Experiment", "EXPERIMENT"), "EXPERIMENT", "kind", "did you mean 'Experiment'"),
    (INLINE, ("v1beta1", "v1"), "apiVersion", "apiVersion", "write kubeflow.org/v1beta1"),
    (APP_WRAPPER, ("v1beta2", "v1beta1"), "v1beta1", "apiVersion", "holds was not checked"),
    (INLINE, (".rate}", ".rat}"), ".rat}", "containers[0].command[1]", "did you mean 'rate'"),
    (INLINE, ("${trialParameters.size}", "1"), "reference: size", "trialParameters[1].name", "not used"),
    (INLINE, ("reference: lr", "reference: rl"), ": rl", "trialParameters[0].reference", "spec.parameters"),
    (
        INLINE,
        ("  parameters:\n", "  parameters:\n    - name: more\n"),
        "more",
        "parameters[0].name",
        "no trial",
    ),
    (INLINE, ('max: "4"', 'max: "four"'), "memory", "limits.memory", "'fourGi' is not a quantity"),
    (INLINE, ("replicas: 1", "replicas: ${trialParameters.size}"), "replicas", "replicas", "ConfigMap"),
    (INLINE, ("name: tune", f"name: {'a' * 50}"), "aaa", "metadata.name", "shorten it by 5"),
    (INLINE, ("PyTorchJob", "PyTorchJob\n      metadata: {name: x}"), "name: x", "metadata.name", "by Katib"),
    (INLINE, ("Name: pytorch", "Name: pytorh"), "pytorh", "primaryContainerName", "did you mean 'pytorch'"),
    (MPI_JOB, ("v1\n", "v2beta1\n"), "trialTemplate", "primaryPodLabels", "Katib's default"),
    (
        INLINE,
        beside_container("primaryPodLabels: {role: master}"),
        "role:",
        "primaryPodLabels",
        "role=master",
    ),
    (TRAIN_JOB, beside_container(f"successCondition: {SUCCESS}"), "success", "successCondition", "Complete"),
    (ELSEWHERE, ('"Succeeded"', '"Complete"'), "success", "successCondition", "no condition 'Complete'"),
    (ELSEWHERE, ('"Failed"', '"Succeeded"'), "failure", "failureCondition", "would hold when"),
    (ELSEWHERE, (SUCCESS, 'status.[@this].#(phase=="Done")#'), "success", "successCondition", "'phase'"),
    (TRAIN_JOB, ("torch-distributed", "absent"), "absent", "runtimeRef.name", "absent"),
    (APP_WRAPPER, ("replicas:", "replica:"), "replica:", f"spec.components[0].template.{MASTER}.replica", ""),
    (APP_WRAPPER, ("inner}", "inner, namespace: b}"), "inner", "template.metadata.namespace", "'team'"),
    (with_pod_set("{path: template.spec}"), ("", ""), "podSets", "podSets[0].path", POD_SET),
    (
        with_pod_set(f"{{path: {POD_SET}, replicas: 2}}"),
        ("", ""),
        "podSets",
        "podSets[0].replicas",
        "write 1",
    ),
]


@pytest.mark.parametrize(
    ("text", "edit", "on_line", "path", "words"), FAULTS, ids=[each[3] for each in FAULTS]
)
def test_a_fault_is_reported_once_with_its_line_and_whole_path(cli, text, edit, on_line, path, words):
    text = text.replace(*edit)
    (problem,) = problems(cli, text)
    assert on_line in text.splitlines()[problem["line"] - 1]
    assert problem["path"].endswith(path)
    assert words in f"{problem['cause']}; {problem['remedy']}"


def test_a_quoted_template_is_placed_at_its_key(cli):
    manifests = list(yaml.safe_load_all(ELSEWHERE.replace("replicas:", "replica:")))
    text = "\n".join(json.dumps(each, indent=2) for each in manifests)
    (problem,) = problems(cli, text)
    assert '"job.yaml":' in text.splitlines()[problem["line"] - 1]


def test_a_trial_of_another_kind_is_left_to_katib(cli):
    text = INLINE.replace("kubeflow.org/v1\n", "batch/v1\n").replace("PyTorchJob", "Job")
    assert cli(text) == (
        0,
        "",
        "slipway: job.yaml: what this Experiment holds is not Slipway's; only its metadata was checked\n",
    )


@pytest.mark.parametrize(
    ("text", "pod"), [(INLINE, "tune-xxxxxxxx-master-0"), (APP_WRAPPER, "inner-master-0")]
)
def test_render_shows_the_pods_of_what_is_wrapped(cli, text, pod):
    code, printed, said = cli(text, "render")
    (made,) = (each for each in yaml.safe_load_all(printed) if each["kind"] == "Pod")
    assert (code, made["metadata"]["name"], made["metadata"]["namespace"]) == (0, pod, "team")
    assert made["spec"]["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}
    assert "less what" in said


def test_an_experiment_runs_only_on_a_cluster_and_takes_no_flags(cli):
    code, _, said = cli(INLINE, "run", "--processes")
    assert (code, "only Katib" in said) == (2, True)
    code, _, said = cli(INLINE, "render", "--image=other")
    assert (code, "flags change nothing" in said) == (2, True)


@pytest.mark.parametrize(
    ("cluster", "workloads", "others"), [(False, ["inner"], []), (True, [], ["AppWrapper"])]
)
def test_an_app_wrapper_is_sent_whole_and_unwrapped_only_here(tmp_path, cluster, workloads, others):
    (tmp_path / "job.yaml").write_text(APP_WRAPPER)
    bundle = prepare(RunRequest(files=["job.yaml"], folder=tmp_path, cluster=cluster))
    assert [workload.metadata.name for _, workload in bundle.workloads] == workloads
    assert [document.value["kind"] for document in bundle.others] == others


def test_a_template_that_grows_past_the_limit_is_refused(cli):
    text = INLINE.replace('"0.01"', "x" * 100_000).replace("--lr=", "${trialParameters.rate}" * 1000)
    assert any("passes 1.5 MiB" in problem["cause"] for problem in problems(cli, text))


def places_in(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
    for key in keys:
        yield (*path, key)
        yield from places_in(value[key], (*path, key))


SAMPLES = [
    list(yaml.safe_load_all(text)) for text in (INLINE, ELSEWHERE, with_pod_set(f"{{path: {POD_SET}}}"))
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([(sample, path) for sample in SAMPLES for path in places_in(sample)]),
    st.sampled_from([None, 1, "", "text", True, [], [None], [1], {}, {"a": 1}]),
)
def test_no_value_in_any_place_crashes_the_check(place, value):
    sample, path = place
    holder = manifests = copy.deepcopy(sample)
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    text = "\n---\n".join(json.dumps(each) for each in manifests)
    bundle = gather(*parse_manifests("job.yaml", text.encode()), None)
    open_wrappers(bundle)
    assert all(1 <= finding.line <= len(text.splitlines()) for finding in bundle.findings)
