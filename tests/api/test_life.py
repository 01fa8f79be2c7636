"""What `delete` and `run --replace` keep, and what they refuse."""

import json

import pytest

from tests.builders import job, replicated, role, train_job, training_runtime

pytestmark = pytest.mark.usefixtures("operator")


def test_a_claim_that_was_made_for_a_job_outlasts_replace_and_delete(team):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    policies = [{"templates": [{"metadata": {"name": "work"}, "spec": spec}]}]
    mounts = [{"name": "work", "mountPath": "/work"}]
    team.apply(training_runtime(replicated(volumeMounts=mounts), volumeClaimPolicies=policies), train_job())
    team.pods(1)
    claim = team.get("pvc/work-job")["metadata"]
    assert claim["ownerReferences"]

    said = team.slipway("delete", "job", "--claim", "work-job", "--dry-run").stderr
    assert "would delete the claim work-job" in said
    replacing = team.slipway(
        "run", "--cluster", "-d", "--replace", "-", input=json.dumps(train_job(numNodes=2))
    )
    assert (replacing.returncode, "keeping the claim work-job" in replacing.stderr) == (0, True)
    team.pods(2)
    assert team.slipway("delete", "job").returncode == 0
    assert team.all("trainjobs,pods") == {}
    kept = team.get("pvc/work-job")["metadata"]
    assert (kept["uid"], kept.keys() & {"ownerReferences", "deletionTimestamp"}) == (claim["uid"], set())


def test_a_refusal_leaves_the_old_job_alone(team):
    queued = job(name="queued", Master=role(), run_policy={"suspend": True})
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "gpus"}
    team.apply(job(Master=role()), queued)
    team.pods(1)
    before = team.uids()
    refused = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "bad"}, "spec": {"prts": []}}
    files = json.dumps(job(Master=role(), Worker=role())) + json.dumps(refused)

    assert team.slipway("run", "--cluster", "--replace", "-", input=files).returncode == 2
    assert "did you mean 'job'" in team.slipway("delete", "job", "jobb").stderr
    assert "there is no claim" in team.slipway("delete", "job", "--claim", "absent").stderr
    assert "Kueue suspends and resumes it" in team.slipway("resume", "queued").stderr
    assert team.slipway("wait", "queued", "--timeout", "0.2").returncode == 124
    assert (team.all("pytorchjobs").keys(), team.uids()) == ({"job", "queued"}, before)


def test_serve_updates_its_own_service_and_not_one_that_only_has_the_same_name(team):
    def serve(source, *flags):
        result = team.slipway("serve", source, "--cluster", "--detach", *flags)
        return result.returncode, team.get("inferenceservice/smol")["spec"]["predictor"]["model"][
            "storageUri"
        ]

    assert serve("hf://ours/smol") == (0, "hf://ours/smol")
    assert serve("hf://ours/smol", "--memory=4Gi") == (0, "hf://ours/smol")
    assert serve("hf://theirs/smol") == (2, "hf://ours/smol")
    assert serve("hf://theirs/smol", "--name=smol") == (0, "hf://theirs/smol")


def test_a_mistyped_runtime_or_claim_is_refused_before_the_old_workload_goes(team, tmp_path):
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "results"},
        "spec": size,
    }
    team.apply(claim, training_runtime(replicated()), train_job())
    team.pods(1)
    before = team.uids()
    (tmp_path / "project").mkdir()
    replace = ["run", "--cluster", "--detach", "--replace"]

    from_a_file = team.slipway(*replace, "-", input=json.dumps(train_job("torch-distribute")))
    assert (from_a_file.returncode, "did you mean 'torch-distributed'?" in from_a_file.stderr) == (2, True)
    flags = ["--name=job", f"--workdir={tmp_path / 'project'}", "--mount=reslts:out", "--runtime=absent"]
    said = team.slipway(*replace, *flags, "--", "true").stderr
    assert "did you mean 'results'?" in said
    assert "no ClusterTrainingRuntime named 'absent'" in said
    served = team.slipway("serve", "hf://ours/smol", "--cluster", "--detach", "--runtime=absent")
    assert (served.returncode, "no runtime named 'absent'" in served.stderr) == (2, True)
    assert (team.all("trainjobs,inferenceservices,secrets").keys(), team.uids()) == ({"job"}, before)


def test_a_command_that_was_stopped_runs_again_and_errors_say_only_what_helps(team, tmp_path):
    (tmp_path / "project/.slipway").mkdir(parents=True)

    def slipway(*arguments):
        return team.slipway(*arguments, cwd=tmp_path / "project")

    command = ["run", "--cluster", "--detach", "--name=job", "--", "true"]
    slipway(*command)
    first = team.get("trainjob/job")["metadata"]["uid"]
    assert "add --local" in slipway("exec", "other", "--", "true").stderr
    said = slipway("exec", "job", "--", "true").stderr
    assert ("is not running" in said, "add --local" in said) == (True, False)
    slipway("stop", "job")
    assert "has no Kueue" in slipway("run", "--queue=gpus", *command[1:]).stderr
    second = team.get("trainjob/job")
    assert (second["metadata"]["uid"] == first, second["spec"].get("suspend", False)) == (False, False)


def test_cp_does_not_wait_for_a_claim_that_is_not_there(team, tmp_path):
    pod = {"volumes": [{"name": "out", "persistentVolumeClaim": {"claimName": "absent"}}]}
    team.apply(job(Master=role(pod=pod, volumeMounts=[{"name": "out", "mountPath": "/out"}])))
    result = team.slipway("cp", "job:/out", tmp_path)
    assert (result.returncode, "there is no claim named 'absent'" in result.stderr) == (2, True)
