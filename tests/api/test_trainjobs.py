import json

import pytest
import yaml

from slipway.api.trainer import SDK_CONFIG_MAP, SDK_NAMESPACE, TRAINER_VERSION
from slipway.training.trainjob.layout import NAME_LABEL
from tests.builders import exited, replicated, running, runtime_patch, train_job, training_runtime
from tests.harness.corpus import corpus_file, corpus_files
from tests.harness.installation import slipway
from tests.harness.waiting import eventually

JOB = "trainjob/job"


def phase_is(team, phase, target=JOB):
    return eventually(lambda: (status := team.status(target)).get("phase") == phase and status)


@pytest.mark.usefixtures("operator")
def test_it_waits_for_its_runtime_goes_by_its_copy_and_never_runs_again(team):
    team.apply(train_job(numNodes=2))
    team.says("there is no TrainingRuntime named 'mine'; the job starts once it is created", JOB)
    assert "conditions" not in team.status(JOB)
    team.apply(training_runtime())
    team.report(running("node"), *team.pods(2))
    counts = {"name": "node", "ready": 1, "active": 1, "succeeded": 0, "failed": 0, "suspended": 0}
    status = phase_is(team, "Running")
    assert (status["jobsStatus"], "conditions" in status) == ([counts], False)

    team.kubectl("delete", "trainingruntime/mine")
    old = team.uids()
    team.kubectl("delete", "pod/job-node-0-1", "--wait=false")
    eventually(lambda: team.uids().get("job-node-0-1") not in (None, old["job-node-0-1"]))
    team.report(exited(0, "node"), *old)
    assert team.reaches("Complete", JOB).keys() >= {"startTime", "completionTime"}
    team.kubectl("delete", "pods,configmaps", "-l", NAME_LABEL, "--wait=false")
    team.apply(training_runtime(), train_job(name="next"))
    assert list(team.pods(1)) == ["next-node-0-0"]


@pytest.mark.usefixtures("operator")
def test_patches_change_only_around_a_suspension_and_a_bad_one_is_explained(team):
    def patch(spec):
        return team.patch(JOB, {"spec": spec}, check=False).stderr

    typo = runtime_patch(containers=[{"name": "nod"}])
    team.apply(training_runtime(), train_job(spec={"suspend": True, "runtimePatches": [typo]}))
    team.says("has no such container as 'nod'; did you mean 'node'?", JOB)
    assert not patch({"suspend": False, "runtimePatches": [runtime_patch(nodeSelector={"pool": "a"})]})
    assert team.pods(1)["job-node-0-0"]["spec"]["nodeSelector"] == {"pool": "a"}
    assert "only while the job is suspended" in patch({"runtimePatches": []})
    assert "trainer.numNodes cannot be changed" in patch({"trainer": {"numNodes": 5}})


@pytest.mark.usefixtures("operator")
def test_a_field_that_a_lax_client_stores_is_refused_by_name(team):
    runtime = training_runtime(replicated(batch={"podFailurePolicy": {"rules": []}}))
    team.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(runtime))
    team.apply(train_job())
    team.says("spec.template.spec.replicatedJobs[0].template.spec.podFailurePolicy: is not honoured", JOB)


def test_a_claim_is_the_jobs_own_unless_it_is_to_be_retained(team, operator):
    def policy(name, fate):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        return {
            "templates": [{"metadata": {"name": name}, "spec": spec}],
            "retentionPolicy": {"whenDeleted": fate},
        }

    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("scratch", "kept")]
    policies = [policy("scratch", "Delete"), policy("kept", "Retain")]
    team.apply(training_runtime(replicated(volumeMounts=mounts), volumeClaimPolicies=policies), train_job())
    team.pods(1)
    owned = {name: "ownerReferences" in each["metadata"] for name, each in team.all("pvc").items()}
    assert owned == {"scratch-job": True, "kept-job": False}
    team.kubectl("label", "pvc/scratch-job", f"{NAME_LABEL}-")
    eventually(lambda: NAME_LABEL in team.get("pvc/scratch-job")["metadata"].get("labels", {}))
    assert not [reason for reason in operator.warnings() if reason.startswith("Failed")]


def test_the_built_in_runtimes_are_kept_supplied_and_any_user_may_read_them(team, start_operator):
    stale = training_runtime(name="gone") | {"kind": "ClusterTrainingRuntime"}
    stale["metadata"]["annotations"] = {"slipway.dev/supplied-as": "gone"}
    team.apply(stale)
    team.kubectl("delete", "clustertrainingruntime/jax-distributed", "--ignore-not-found", "--wait=false")
    start_operator()
    eventually(
        lambda: (
            team.all("clustertrainingruntimes").keys() & {"gone", "jax-distributed"} == {"jax-distributed"}
        )
    )
    assert team.kubectl("get", "clustertrainingruntimes", "--as=anyone", "-o", "name").stdout.count("\n") == 8


@pytest.mark.usefixtures("operator")
def test_every_trainjob_and_runtime_in_the_corpus_gets_its_pods_or_is_refused_by_field(team):
    corpus_file("README.md")
    jobs = {}
    runtimes = []
    for file in corpus_files("trainjob", "trainingruntime", "clustertrainingruntime"):
        manifest = yaml.safe_load(file.read_text())
        manifest["metadata"].pop("namespace", None)
        if manifest["kind"] == "TrainJob":
            jobs[file.stem] = manifest
        else:
            # In this namespace, so that the built-in ones of the same names stay as they are.
            name = manifest["metadata"]["name"] if file.stem == "pytorch-team" else file.stem.replace(".", "")
            runtimes.append(manifest | {"kind": "TrainingRuntime", "metadata": {"name": name}})
            jobs[f"on-{file.stem}".replace(".", "")] = train_job(
                spec={"runtimeRef": {"name": name, "kind": "TrainingRuntime"}}
            )
    team.apply(*runtimes, *(each | {"metadata": {"name": name}} for name, each in jobs.items()))
    expected = dict.fromkeys(jobs, "wait") | {
        "suspended": "suspended",
        "on-flux": "spec.mlPolicy.flux: Slipway does not run Flux",
        "flux-lammps": "spec.runtimeRef.name: there is no",
        "runtime-patches": "spec.runtimeRef.name: there is no",
    }
    for name, words in expected.items():
        team.says(words, f"trainjob/{name}")
    with_pods = {name for name, words in expected.items() if words == "wait"}
    eventually(
        lambda: {pod["metadata"]["labels"][NAME_LABEL] for pod in team.all("pods").values()} == with_pods
    )


def test_the_sdks_config_map_is_supplied_and_kubeflows_own_is_left_alone(plane, start_operator):
    def stored():
        found = plane.kubectl(
            "get", f"configmap/{SDK_CONFIG_MAP}", "-n", SDK_NAMESPACE, "-o=json", check=False
        )
        return found.stdout and json.loads(found.stdout)

    first = start_operator(namespace=SDK_NAMESPACE).ready()
    assert eventually(stored)["data"] == {"kubeflow_trainer_version": TRAINER_VERSION}
    first.kill()
    assert f"ConfigMap {SDK_NAMESPACE}/{SDK_CONFIG_MAP}" in slipway(plane, "uninstall", "--dry-run").stdout

    plane.kubectl("delete", f"configmap/{SDK_CONFIG_MAP}", "-n", SDK_NAMESPACE, "--wait=false")
    plane.kubectl("create", "configmap", SDK_CONFIG_MAP, "-n", SDK_NAMESPACE, "--from-literal=own=yes")
    second = start_operator(namespace=SDK_NAMESPACE).ready()
    eventually(lambda: f"{SDK_NAMESPACE}/configmaps?limit=" in second.log_text())
    second.stops_writing()
    assert stored()["data"] == {"own": "yes"}


def test_it_is_deleted_after_its_time_to_live_which_can_be_changed_after_the_end(team, start_operator):
    start_operator("--job-default=ttl=1s")
    team.apply(training_runtime(), train_job(annotations={"slipway.dev/ttl": "none"}), train_job(name="next"))
    team.report(exited(0, "node"), *team.pods(2))
    team.reaches("Complete", JOB)

    def remaining():
        return team.kubectl("get", "trainjobs", "--output=jsonpath={.items[*].metadata.name}").stdout

    eventually(lambda: remaining() == "job")
    team.kubectl("annotate", "--overwrite", JOB, "slipway.dev/ttl=1")
    eventually(lambda: "'1' is not allowed, so the job is kept" in str(team.status(JOB)))
    team.kubectl("annotate", "--overwrite", JOB, "slipway.dev/ttl=1s")
    eventually(lambda: not remaining())
