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
