import pytest
import yaml

from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME
from slipway.kube.objects import CONFIG_MAP, COSCHEDULING_GROUP, SECRET, SERVICE, VOLCANO_GROUP
from slipway.planning.settings import Settings
from slipway.registry.built_ins import built_in
from slipway.training.trainjob.runtime_checks import check_runtime
from tests.builders import (
    conditions_of,
    env_of,
    evicted,
    exited,
    replicated,
    running,
    runtime_patch,
    train_job,
    training_runtime,
)
from tests.harness import CHECKOUT
from tests.unit.world import World

GPUS = {"limits": {"nvidia.com/gpu": 4}}
FETCHER = "model-initializer"


def begun(runtime=None, manifest=None, **trainer):
    world = World(manifest or train_job(**trainer))
    world.others.append(runtime or training_runtime())
    world.settle()
    return world


def staged(**job_set):
    after = {"dependsOn": [{"name": FETCHER, "status": "Complete"}]}
    fetcher = replicated(FETCHER, FETCHER, volumeMounts=[{"name": "initializer", "mountPath": "/workspace"}])
    claims = [{"templates": [{"metadata": {"name": "initializer"}}]}]
    return training_runtime(fetcher, replicated(job=after), volumeClaimPolicies=claims, **job_set)


def never(limit=0, **batch):
    return replicated(pod={"restartPolicy": "Never"}, batch={"backoffLimit": limit, **batch})


def counts(world):
    return {
        each["name"]: {k: v for k, v in each.items() if v and k != "name"}
        for each in world.status["jobsStatus"]
    }


def reason(world):
    return world.status["conditions"][-1]["reason"]


def container(world, pod="job-node-0-0"):
    return world.pods[pod]["spec"]["containers"][0]


def test_the_engine_names_no_kind_of_job():
    for file in (CHECKOUT / "src/slipway/training/gang").glob("*.py"):
        text = file.read_text()
        assert not any(word in text for word in ("TrainJob", "MPI", "PyTorch", "trainer", "TFJob")), file


@pytest.mark.parametrize(
    "runtime", built_in(CLUSTER_TRAINING_RUNTIME, Settings()), ids=lambda each: each["metadata"]["name"]
)
def test_every_built_in_runtime_is_sound_and_starts(runtime):
    assert list(check_runtime(runtime["spec"])) == []
    world = begun(manifest=train_job(runtime["metadata"]["name"]))
    assert (bool(world.pods), world.events) == (True, [])


@pytest.mark.parametrize(
    ("policy", "trainer", "variables"),
    [
        ("torch", {}, {"PET_NNODES": "3", "PET_NPROC_PER_NODE": "1", "PET_MASTER_ADDR": "job-node-0-0.job"}),
        ("torch", {"resourcesPerNode": {"requests": {"cpu": "2500m"}}}, {"PET_NPROC_PER_NODE": "3"}),
        ("torch", {"resourcesPerNode": GPUS}, {"PET_NPROC_PER_NODE": "auto"}),
        ("torch", {"resourcesPerNode": GPUS, "numProcPerNode": 2}, {"PET_NPROC_PER_NODE": "2"}),
        ("torch", {"numProcPerNode": "gpu"}, {"PET_NPROC_PER_NODE": "gpu"}),
        ("torch", {"resourcesPerNode": {"limits": {"cpu": "1e999"}}}, {"PET_NPROC_PER_NODE": "1000000"}),
        ("jax", {}, {"JAX_NUM_PROCESSES": "3", "JAX_COORDINATOR_ADDRESS": "job-node-0-0.job:29500"}),
        ("xgboost", {"resourcesPerNode": GPUS}, {"DMLC_NUM_WORKER": "12", "DMLC_TRACKER_PORT": "29500"}),
    ],
)
def test_each_policy_tells_the_nodes_of_each_other(policy, trainer, variables):
    world = begun(training_runtime(policy={policy: {}}), numNodes=3, **trainer)
    assert env_of(world.pods["job-node-0-2"]).items() >= variables.items()
    assert world.children[SERVICE]["job"]["spec"]["publishNotReadyAddresses"]


def test_the_trainer_and_the_patches_are_laid_over_the_runtime_in_order():
    env = [{"name": "A", "value": "runtime"}, {"name": "B", "value": "runtime"}]
    resources = {"limits": {"cpu": 8}}
    pod = {
        "tolerations": [{"key": "old"}],
        "nodeSelector": {"zone": "a"},
        "initContainers": [{"name": "warm", "image": "i"}],
    }
    injection = {"torch": {"envInjection": {"targets": [{"jobName": "node", "containerNames": ["warm"]}]}}}
    runtime = training_runtime(
        replicated(env=env, resources=resources, args=["old"], pod=pod), policy=injection
    )
    patches = [
        runtime_patch(nodeSelector={"pool": "first"}, manager="a.b/c"),
        runtime_patch(
            metadata={"labels": {"team": "x"}}, nodeSelector={"pool": "last"}, tolerations=[{"key": "new"}]
        ),
    ]
    trainer = {
        "image": "mine:2",
        "args": [],
        "env": [{"name": "B", "value": "job"}],
        "resourcesPerNode": GPUS,
    }
    world = begun(runtime, train_job(spec={"runtimePatches": patches}, **trainer))
    made = world.pods["job-node-0-0"]
    assert (made["spec"]["nodeSelector"], made["spec"]["tolerations"]) == (
        {"zone": "a", "pool": "last"},
        [{"key": "new"}],
    )
    assert (container(world)["image"], container(world)["args"], made["metadata"]["labels"]["team"]) == (
        "mine:2",
        [],
        "x",
    )
    assert container(world)["resources"] == {"limits": {"cpu": 8, "nvidia.com/gpu": 4}}
    assert (env_of(made)["A"], env_of(made)["B"]) == ("runtime", "job")
    assert {"name": "PET_NNODES", "value": "1"} in made["spec"]["initContainers"][0]["env"]


@pytest.mark.parametrize(
    "older",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], "serviceAccountName": "sam"}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": {"serviceAccountName": "sam"}}]},
    ],
)
def test_an_older_spelling_of_a_patch_is_honoured_and_its_replacement_named(older):
    world = begun(manifest=train_job(spec=older))
    assert world.pods["job-node-0-0"]["spec"]["serviceAccountName"] == "sam"
    assert world.events[0].message.endswith("move it to spec.runtimePatches")


def test_nodes_wait_for_the_initializer_whose_success_outlasts_a_suspension():
    source = {"storageUri": "hf://a/b", "secretRef": {"name": "token"}}
    world = begun(staged(), train_job(numNodes=2, spec={"initializer": {"model": source}}))
    fetcher = f"job-{FETCHER}-0-0"
    assert (list(world.pods), env_of(world.pods[fetcher])["STORAGE_URI"]) == ([fetcher], "hf://a/b")
    assert container(world, fetcher)["envFrom"] == [{"secretRef": {"name": "token"}}]
    assert world.pods[fetcher]["spec"]["volumes"][0]["persistentVolumeClaim"] == {
        "claimName": "initializer-job"
    }
    world.set_all(exited(0, FETCHER)).settle()
    assert counts(world) == {FETCHER: {"succeeded": 1}, "node": {"active": 1}}

    world.manifest["spec"]["suspend"] = True
    world.settle(linger=True)
    assert counts(world)["node"] == {"active": 1, "suspended": 1}
    world.settle()
    assert (list(world.pods), counts(world)["node"]) == ([fetcher], {"suspended": 1})
    world.manifest["spec"]["suspend"] = False
    world.settle()
    assert conditions_of(world.status) == [("Suspended", "False")]
    assert world.pods[fetcher]["status"]["phase"] == "Succeeded"

    world.set("node-0-0", running("node")).set("node-0-1", running("node")).settle()
    assert (conditions_of(world.status), counts(world)["node"]) == ([], {"active": 1, "ready": 1})
    world.set_all(exited(0, "node")).settle()
    assert (world.state, reason(world), len(world.pods)) == ("Complete", "AllJobsCompleted", 3)


def test_a_gang_restart_does_not_fetch_the_model_again():
    world = begun(staged(), train_job(numNodes=2, annotations={"slipway.dev/restart": "gang"}))
    world.set_all(exited(0, FETCHER)).settle()
    world.set("node-0-1", exited(1, "node")).settle()
    attempts = [
        pod["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] for pod in world.pods.values()
    ]
    assert attempts == ["0", "1", "1"]


def test_failed_pods_count_together_against_their_jobs_limit_and_evictions_do_not():
    world = begun(training_runtime(never(1)), numNodes=3)
    world.set("node-0-2", evicted()).settle()
    world.set("node-0-0", exited(1, "node")).settle()
    assert (world.status["phase"], conditions_of(world.status), len(world.pods)) == ("Restarting", [], 2)
    world.wait(10).settle()
    world.set("node-0-1", exited(2, "node")).settle()
    assert (reason(world), counts(world), list(world.pods)) == (
        "FailedJobs",
        {"node": {"failed": 1}},
        ["job-node-0-1"],
    )
    assert world.status["slipway"]["fatalFailure"]["exitCode"] == 2


@pytest.mark.parametrize(
    ("rules", "attempts", "ending"),
    [
        ([], 3, "ReachedMaxRestarts"),
        ([{"action": "FailJobSet", "onJobFailureReasons": ["DeadlineExceeded"]}], 3, "ReachedMaxRestarts"),
        ([{"action": "FailJobSet", "targetReplicatedJobs": ["node"]}], 1, "FailJobSetFailurePolicyAction"),
        ([{"action": "RestartJobSetAndIgnoreMaxRestarts"}, {"action": "FailJobSet"}], 6, None),
    ],
)
def test_the_first_failure_rule_that_matches_decides(rules, attempts, ending):
    world = begun(training_runtime(never(), failurePolicy={"maxRestarts": 2, "rules": rules}), numNodes=2)
    seen = 0
    while seen < 6 and world.status["phase"] != "Failed":
        assert world.pods["job-node-0-0"]["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] == str(
            seen
        )
        world.set("node-0-0", exited(0, "node")).set("node-0-1", exited(1, "node")).settle()
        world.wait(300).settle()
        seen += 1
    assert (seen, reason(world) if "conditions" in world.status else None) == (attempts, ending)


@pytest.mark.parametrize(
    ("batch", "spec", "ending"),
    [
        ({"activeDeadlineSeconds": 60}, {}, "FailedJobs"),
        ({}, {"activeDeadlineSeconds": 60}, "DeadlineExceeded"),
    ],
)
@pytest.mark.parametrize("ends_late", [False, True])
def test_a_deadline_fails_the_job_even_if_the_operator_was_away(batch, spec, ending, ends_late):
    world = begun(training_runtime(never(**batch)), train_job(spec=spec))
    assert world.settle().seconds_to_wake(world.now) == 60
    world.wait(61).set_all(exited(0, "node", at=world.now) if ends_late else running("node")).settle()
    assert (reason(world), world.stopped) == (ending, [] if ends_late else ["node-0-0"])


def test_any_one_target_can_decide_success_and_the_rest_are_stopped():
    helpers = replicated("helper", "", job={"replicas": 2, "groupName": "aside"}, batch={"parallelism": 2})
    policy = {"operator": "Any", "targetReplicatedJobs": ["helper"]}
    world = begun(
        training_runtime(replicated(), helpers, successPolicy=policy, coordinator={"replicatedJob": "node"})
    )
    annotations = world.pods["job-helper-1-1"]["metadata"]["annotations"]
    names = (
        "job-index",
        "job-global-index",
        "global-replicas",
        "job-group-index",
        "group-replicas",
        "coordinator",
    )
    assert [annotations[f"jobset.sigs.k8s.io/{name}"] for name in names] == [
        "1",
        "2",
        "3",
        "1",
        "2",
        "job-node-0-0.job",
    ]
    world.set_all(running("node")).set("helper-0-0", exited(0)).set("helper-1-0", exited(0)).settle()
    assert world.status["phase"] == "Running"
    world.set("helper-1-1", exited(0)).settle()
    assert (world.state, world.stopped) == ("Complete", ["helper-0-1", "node-0-0"])


def test_the_mpi_policy_counts_its_launcher_as_a_node():
    world = begun(
        manifest=train_job("deepspeed-distributed", numNodes=3, image="mine:1", resourcesPerNode=GPUS)
    )
    assert (list(world.pods), container(world)["image"]) == (["job-node-0-0", "job-node-0-1"], "mine:1")
    world.set_all(running("node")).settle()
    hosts = world.children[CONFIG_MAP]["job-mpi-hostfile"]["data"]["hostfile"].splitlines()
    assert hosts == [f"job-{pod}.job slots=4" for pod in ("node-0-0", "node-0-1", "launcher-0-0")]
    assert env_of(world.pods["job-launcher-0-0"])["OMPI_MCA_orte_set_default_slots"] == "4"
    assert world.children[SECRET]["job-mpi-ssh-auth"]["immutable"]
    world.set("launcher-0-0", exited(0, "node")).settle()
    assert (world.state, world.stopped) == ("Complete", ["node-0-0", "node-0-1"])


@pytest.mark.parametrize(
    ("gpus", "args", "words"),
    [
        (2, [], "--rdzv_endpoint=job-node-0-0.job:29500 full_finetune_distributed --config llama3_2/1B_full"),
        (1, [], "full_finetune_single_device --config llama3_2/1B_full_single_device"),
        (
            1,
            ["model.quantize_base=True"],
            "lora_finetune_single_device --config llama3_2/1B_qlora_single_device",
        ),
        (
            2,
            ["model.lora_attn_modules=[q]", "model.quantize_base=True", "model.use_dora=True"],
            "--rdzv_endpoint=job-node-0-0.job:29500 lora_finetune_distributed --config llama3_2/1B_lora",
        ),
    ],
)
def test_tune_run_is_completed(gpus, args, words):
    trainer = {
        "command": ["tune", "run"],
        "args": args,
        "resourcesPerNode": {"limits": {"nvidia.com/gpu": gpus}},
    }
    world = begun(manifest=train_job("torchtune-llama3.2-1b", **trainer))
    world.set_all(exited(0)).settle()
    assert " ".join(container(world)["command"]).startswith(
        f"tune run {words} output_dir=/workspace/output token"
    )
    assert "PET_MASTER_ADDR" not in env_of(world.pods["job-node-0-0"])


@pytest.mark.parametrize(
    ("policy", "resource", "sizes"),
    [("coscheduling", COSCHEDULING_GROUP, [1, 4]), ("volcano", VOLCANO_GROUP, [1, 5])],
)
def test_a_pod_group_counts_only_the_pods_that_can_be_placed(policy, resource, sizes):
    world = begun(staged(spec={"podGroupPolicy": {policy: {}}}), numNodes=4)
    for size in sizes:
        assert world.children[resource]["job"]["spec"]["minMember"] == size
        world.set_all(exited(0)).settle()
    assert (world.state, world.children[resource]) == ("Complete", {})


def test_the_longest_chain_of_jobs_is_planned():
    def after(index):
        return {
            "replicas": 4,
            "dependsOn": [{"name": f"j{each}", "status": "Complete"} for each in range(index)],
        }

    world = begun(training_runtime(*(replicated(f"j{index}", "", job=after(index)) for index in range(64))))
    assert (len(world.pods), world.message) == (4, "j1/0 waits for j0/0, j0/1, j0/2 and others")


def test_a_gang_that_is_out_of_retries_still_follows_the_failure_policy():
    manifest = train_job(annotations={"slipway.dev/restart": "gang"})
    world = begun(training_runtime(never(), failurePolicy={"maxRestarts": 2}), manifest)
    for phase in ("Pending", "Pending", "Failed"):
        world.set_all(exited(1, "node")).settle()
        world.wait(60).settle()
        assert world.status["phase"] == phase
    assert reason(world) == "ReachedMaxRestarts"


def test_an_initializer_of_a_gang_is_retried_by_itself_and_may_stall():
    annotations = {"slipway.dev/restart": "gang", "slipway.dev/stall-timeout": "1m"}
    world = begun(staged(), train_job(annotations=annotations))
    world.set_all(exited(1, FETCHER)).settle()
    world.wait(10).settle()
    assert "attempt" not in world.status["slipway"]
    world.set_all(running(FETCHER)).settle()
    assert world.wait(60).plan().logs_to_check


def test_the_job_that_failed_first_picks_the_rule_though_both_are_seen_at_once():
    helper = replicated("ps", "", pod={"restartPolicy": "Never"}, batch={"backoffLimit": 0})
    policy = {"maxRestarts": 3, "rules": [{"action": "FailJobSet", "targetReplicatedJobs": ["node"]}]}
    world = begun(training_runtime(helper, never(), failurePolicy=policy))
    world.set("node-0-0", exited(1, "node", at=world.now)).wait(20)
    world.set("ps-0-0", exited(1, "node", at=world.now)).settle()
    assert reason(world) == "FailJobSetFailurePolicyAction"


@pytest.mark.parametrize(("trainer", "slots"), [({}, 4), ({"numProcPerNode": 1}, 1)])
def test_mpi_slots_are_the_nodes_gpus_unless_the_job_says_and_root_can_use_its_key(trainer, slots):
    jobs = replicated("launcher"), replicated("node", "", resources=GPUS)
    world = begun(training_runtime(*jobs, policy={"mpi": {}}), **trainer)
    assert (
        world.children[CONFIG_MAP]["job-mpi-hostfile"]["data"]["hostfile"]
        == f"job-node-0-0.job slots={slots}\n"
    )
    keys = world.pods["job-launcher-0-0"]["spec"]["volumes"][0]["secret"]
    assert (keys["defaultMode"], [each for each in keys["items"] if "mode" in each]) == (0o600, [])


def test_the_snapshot_outlasts_an_edit_of_the_runtime():
    world = begun()
    assert (
        yaml.safe_load(world.children[CONFIG_MAP]["job-runtime-snapshot"]["data"]["runtime"])["kind"]
        == "TrainingRuntime"
    )
    world.others[:] = [training_runtime(replicated(image="other:1"))]
    world.pods.clear()
    world.settle()
    assert container(world)["image"] == "image:1"


def test_one_that_kubeflow_trainer_is_running_gets_no_second_set_of_pods():
    theirs = {"name": "node", "ready": 1, "succeeded": 0, "failed": 0, "active": 1, "suspended": 0}
    world = begun(manifest=train_job() | {"status": {"jobsStatus": [theirs]}})
    assert (world.pods, world.status["jobsStatus"]) == ({}, [theirs])
    assert "cannot take over" in world.message


JOB = "replicatedJobs[0].template.spec"


@pytest.mark.parametrize(
    ("runtime", "field"),
    [
        *(
            (training_runtime(replicated(batch={key: value})), f"{JOB}.{key}")
            for key, value in {
                "podFailurePolicy": {},
                "successPolicy": {},
                "backoffLimitPerIndex": 1,
                "maxFailedIndexes": 1,
                "completionMode": "NonIndexed",
                "podReplacementPolicy": "TerminatingOrFailed",
                "selector": {},
                "ttlSecondsAfterFinished": 1,
                "suspend": True,
                "backofLimit": 1,
            }.items()
        ),
        (training_runtime(replicated("many", "", job={"replicas": 257})), "spec.replicatedJobs"),
        (training_runtime(coordinator={"replicatedJob": "node", "podIndex": 1}), "spec.runtimeRef"),
        (training_runtime(ttlSecondsAfterFinished=1), "spec.ttlSecondsAfterFinished"),
        (training_runtime(startupPolicy={"startupPolicyOrder": "InOrder"}), "startupPolicyOrder"),
        (training_runtime(failurePolicy={"restartStrategy": "InPlaceRestart"}), "restartStrategy"),
        (training_runtime(failurePolicy={"rules": [{"action": "RestartJob"}]}), "rules[0].action"),
        (
            training_runtime(
                failurePolicy={"rules": [{"action": "FailJobSet", "onJobFailureMessagePatterns": ["a"]}]}
            ),
            "onJobFailureMessagePatterns",
        ),
        (training_runtime(successPolicy={"targetReplicatedJobs": ["nod"]}), "targetReplicatedJobs[0]"),
        (training_runtime(replicated(job={"replicas": 2})), "replicatedJobs[0].replicas"),
        (
            training_runtime(replicated(job={"dependsOn": [{"name": "node", "status": "Ready"}]})),
            "dependsOn[0].name",
        ),
        (training_runtime(policy={"torch": {"elasticPolicy": {"minNodes": 1}}}), "torch.elasticPolicy"),
        (training_runtime(policy={"torch": {}, "jax": {}}), "mlPolicy.jax"),
    ],
)
def test_a_runtime_that_cannot_be_honoured_is_refused_by_field_until_it_is_mended(runtime, field):
    world = begun(runtime)
    assert (f"{field}: " in world.message, world.pods, conditions_of(world.status)) == (True, {}, []), (
        world.message
    )
    world.others[:] = [training_runtime()]
    world.settle()
    assert world.pods


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (train_job(env=[{"name": "PET_NNODES", "value": "9"}]), "spec.trainer.env[0].name"),
        (train_job(name="a" * 55), "metadata.name"),
        (train_job(numProcPerNode="many"), "spec.trainer.numProcPerNode"),
        (train_job(spec={"initializer": {"model": {"storageUri": "hf://a/b"}}}), "spec.initializer.model"),
        (train_job(spec={"runtimePatches": [runtime_patch("nodes")]}), "replicatedJobs[0].name"),
        (
            train_job(
                spec={
                    "runtimePatches": [runtime_patch(containers=[{"name": "node", "env": [{"name": "A"}]}])]
                }
            ),
            "containers[0].env",
        ),
        (
            train_job(spec={"podSpecOverrides": [{"targetJobs": [], "volume": []}]}),
            "spec.podSpecOverrides[0].volume",
        ),
        (train_job("torchtune-llama3.2-1b", command=["tune", "run"], numNodes=2), "spec.trainer.numNodes"),
        (
            train_job("torchtune-llama3.2-1b", command=["tune", "run"], args=["output_dir=/x"]),
            "spec.trainer.args[0]",
        ),
    ],
)
def test_a_trainjob_that_does_not_fit_its_runtime_says_where(manifest, field):
    world = begun(manifest=manifest)
    assert (f"{field}: " in world.message, world.pods) == (True, {}), world.message
    assert [each.warning for each in world.events] == [True]
