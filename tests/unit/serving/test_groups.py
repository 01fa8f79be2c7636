"""A leader and its workers start, fail and are replaced as one."""

import itertools

import pytest

from slipway.kube.objects import DEPLOYMENT, NETWORK_POLICY, SERVICE, STATEFUL_SET
from slipway.planning.settings import PROCESSES
from tests.builders import condition_of, model, runtime, service
from tests.llm_builders import llm_service, main
from tests.unit.serving.planning import planned, states, warnings_of

LEADER = "chat-kserve"
WORKER = "chat-kserve-worker-1"
GPU = "nvidia.com/gpu"
_UIDS = itertools.count(10**7)


def group(size=2, **spec):
    return planned(llm_service(parallelism={"pipeline": size}, worker={}, **spec))


def status(*, ready=True, restarts=0, container="main"):
    server = {"name": container, "state": {"running": {}}, "restartCount": restarts}
    if restarts:
        server["lastState"] = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    return {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [server],
    }


def play_controllers(world, **how):
    """Removes the pods whose owners have gone, and starts those that are missing."""
    wanted = {}
    for name, each in world.children[DEPLOYMENT].items():
        wanted[name] = (each, "ReplicaSet", f"{name}-1")
    for name, each in world.children[STATEFUL_SET].items():
        wanted |= {f"{name}-{n + 1}": (each, "StatefulSet", name) for n in range(each["spec"]["replicas"])}
    for name in world.pods.keys() - wanted.keys():
        del world.pods[name]
    for name in wanted.keys() - world.pods.keys():
        parent, kind, owner = wanted[name]
        identity = {"name": name, "uid": str(next(_UIDS))}
        identity["ownerReferences"] = [{"kind": kind, "name": owner, "uid": owner, "controller": True}]
        world.pods[name] = {
            "metadata": parent["spec"]["template"]["metadata"] | identity,
            "status": status(**how),
        }
    world.settle()
    return world


def owners(world):
    return sorted([*world.children[DEPLOYMENT], *world.children[STATEFUL_SET]])


def selected(world, service_name):
    selector = world.children[SERVICE][service_name]["spec"]["selector"].items()
    return sorted(name for name, pod in world.pods.items() if selector <= pod["metadata"]["labels"].items())


def test_only_leaders_get_requests_and_ready_needs_every_worker():
    world = play_controllers(group(3, replicas=2))
    assert selected(world, "chat-kserve-workload-svc") == [LEADER, "chat-kserve-g1"]
    assert selected(world, "chat-kserve-g1-head") == ["chat-kserve-g1"]
    assert selected(world, "chat-kserve-worker") == [WORKER, "chat-kserve-worker-2"]
    assert (world.summary.replicas, states(world)["WorkerWorkloadReady"]) == ("2", "True")
    assert world.wait(3600).plan().status == world.status

    for name in (WORKER, "chat-kserve-g1-worker-2"):
        world.pods[name]["status"] = status(ready=False)
    world.settle()
    assert states(world)["Ready"] == "False"
    assert world.message.startswith(f"{WORKER} is running, but")


def restart(pod):
    pod["status"] = status(restarts=1)


def replace_behind_our_back(pod):
    pod["metadata"]["uid"] = "another"


def evict(pod):
    pod["status"] = {"phase": "Failed", "reason": "Evicted"}


@pytest.mark.parametrize("name", [LEADER, WORKER])
@pytest.mark.parametrize(
    ("strike", "cause"),
    [
        (restart, "failed with exit code 137"),
        (replace_behind_our_back, "was deleted"),
        (evict, "has ended: Evicted"),
    ],
)
def test_one_loss_replaces_the_whole_group_and_no_other(name, strike, cause):
    world = play_controllers(group(replicas=2))
    other = ["chat-kserve-g1", "chat-kserve-g1-worker"]
    strike(world.pods[name])
    # The operator dies between the status and the deletions, and the evidence goes meanwhile.
    world.step(converge=False)
    world.pods[name]["status"] = status()
    world.settle()
    assert owners(world) == other
    assert f"because {name} {cause}" in world.message
    assert states(world)["Ready"] == "True"

    play_controllers(world)
    assert owners(world) == [LEADER, *other, "chat-kserve-r1-worker"]
    play_controllers(world)
    assert (world.message, world.summary.replicas) == ("ready", "2")
    worker = world.children[STATEFUL_SET]["chat-kserve-r1-worker"]["spec"]["template"]["spec"]["containers"][
        0
    ]
    assert {"name": "LWS_LEADER_ADDRESS", "value": "chat-kserve-r1-head.team"} in worker["env"]
    assert selected(world, "chat-kserve-r1-head") == [LEADER]


def test_a_pod_on_a_lost_node_delays_its_successor_only_past_its_grace_period():
    world = play_controllers(group())
    world.delete(WORKER)
    world.step()
    del world.pods[LEADER]
    plan = world.settle()
    assert (owners(world), plan.seconds_to_wake(world.now)) == ([], 60)
    world.wait(60).settle()
    assert owners(world) == [LEADER, "chat-kserve-r1-worker"]


def test_a_crash_before_all_have_started_and_a_sidecars_crash_replace_nothing():
    world = group()
    play_controllers(world, container="not-yet-the-server", ready=False)
    world.pods[LEADER]["status"] = status(ready=False, restarts=3)
    world.settle()
    assert (owners(world), world.summary.failed) == ([LEADER, "chat-kserve-worker"], True)

    world.pods[WORKER]["status"] = status()
    world.pods[LEADER]["status"] = status(restarts=3)
    world.settle()
    world.pods[WORKER]["status"]["containerStatuses"] += status(restarts=5, container="log")[
        "containerStatuses"
    ]
    world.settle()
    assert (owners(world), world.message) == ([LEADER, "chat-kserve-worker"], "ready")


def test_a_group_that_never_gets_ready_keeps_its_logs_for_longer_each_time():
    world = group()
    pauses = []
    for _ in range(7):
        play_controllers(world, ready=False)
        world.pods[LEADER]["status"] = status(ready=False, restarts=1)
        pauses.append(world.settle().seconds_to_wake(world.now))
        assert (len(owners(world)), world.summary.first_failure.replica) == (2, LEADER)
        world.wait(pauses[-1]).settle()
        assert not owners(world)
        play_controllers(world)
    assert pauses == [10, 20, 40, 80, 160, 300, 300]


def images(world):
    sets = world.children[STATEFUL_SET].values()
    return sorted(each["spec"]["template"]["spec"]["containers"][0]["image"] for each in sets)


def test_an_edit_replaces_one_group_at_a_time_and_stops_at_one_that_fails():
    world = planned(llm_service(replicas=2, parallelism={"pipeline": 2}, worker=main(image="old")))
    play_controllers(world)
    world.manifest["spec"]["worker"] = main(image="new")
    world.settle()
    assert images(world) == ["old"]
    play_controllers(world)
    play_controllers(world, ready=False)
    world.wait(3600).settle()
    assert (images(world), states(world)["Ready"]) == (["new", "old"], "True")

    world.set_all(status()).settle()
    assert images(world) == ["new"]
    play_controllers(play_controllers(world))
    assert (images(world), world.message) == (["new", "new"], "ready")


def test_an_upgrade_a_freeze_and_more_replicas_replace_no_running_group():
    world = play_controllers(group())
    before = dict(world.pods)
    world.settings = type(world.settings)(runtime_images={"llm-d-image": "newer:1"})
    world.manifest["spec"]["replicas"] = 2
    world.settle()
    play_controllers(world)
    assert condition_of(world.status, "LatestDeploymentReady")["reason"] == "UpdateAvailable"
    world.manifest["metadata"]["annotations"]["serving.kserve.io/disable-auto-update"] = "true"
    world.manifest["spec"]["worker"] = main(image="edited")
    world.settle()
    play_controllers(world)
    assert condition_of(world.status, "LatestDeploymentReady")["reason"] == "AutoUpdateDisabled"
    assert {name: world.pods[name] for name in before} == before


def test_asking_for_tokens_ends_every_open_group_at_once_and_guards_only_leaders():
    world = play_controllers(group(replicas=2))
    world.manifest["metadata"]["annotations"]["security.opendatahub.io/enable-auth"] = "true"
    world.settle()
    assert not owners(world)
    play_controllers(play_controllers(world))
    guarded = [name for name, pod in world.pods.items() if "slipway.dev/guarded" in pod["metadata"]["labels"]]
    assert sorted(guarded) == [LEADER, "chat-kserve-g1"]
    assert (states(world)["Ready"], condition_of(world.status, "AuthEnforced")["reason"]) == (
        "True",
        "NetworkPolicyOnly",
    )
    (policy,) = world.children[NETWORK_POLICY].values()
    (peers,) = policy["spec"]["ingress"][1]["from"]
    assert peers["podSelector"]["matchLabels"] == {"serving.kserve.io/llminferenceservice": "chat"}


def test_a_refused_worker_is_explained_by_its_stateful_sets_event():
    world = group()
    uid = world.children[STATEFUL_SET]["chat-kserve-worker"]["metadata"]["uid"]
    subject = {"kind": "StatefulSet", "name": "chat-kserve-worker", "uid": uid}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {}, "involvedObject": subject}
    world.others = [event | {"reason": "FailedCreate", "message": "exceeded quota"}]
    assert world.plan().status["slipway"]["message"] == "exceeded quota"


def servers(world):
    """The leader's container, the worker's, and the number of workers."""
    assert world.children[STATEFUL_SET], world.message
    leader = world.children[DEPLOYMENT]["model-predictor"]["spec"]["template"]["spec"]["containers"][0]
    workers = world.children[STATEFUL_SET]["model-predictor-worker"]["spec"]
    return leader, workers["template"]["spec"]["containers"][0], workers["replicas"]


def asking(gpus):
    return {"resources": {"limits": {GPU: gpus}}} if gpus else {}


@pytest.mark.parametrize(
    ("model_format", "asked", "expected"),
    [
        ("vLLM", (0, 0), ("4", "4", 1)),
        ("huggingface", (0, 0), ("1", "1", 7)),
        ("huggingface", (2, 0), ("2", "1", 6)),
        ("huggingface", (0, 3), ("2", "3", 2)),
        ("huggingface", (4, 4), ("4", "4", 1)),
        ("huggingface", (8, 4), ("8", "0", 0)),
    ],
)
def test_a_worker_spec_is_spread_over_pods_and_gpus_as_under_kserve(model_format, asked, expected):
    workers = {"pipelineParallelSize": 2, "tensorParallelSize": 4, "containers": [asking(asked[1])]}
    manifest = service(
        model(model_format, storageUri="pvc://weights", **asking(asked[0])), workerSpec=workers
    )
    world = planned(manifest)
    leader, worker, count = servers(world)
    assert (leader["resources"]["limits"][GPU], worker["resources"]["limits"][GPU], count) == expected
    assert {"name": "RAY_NODE_COUNT", "value": str(count + 1)} in worker["env"]
    assert {"name": "HEAD_SVC", "value": "model-predictor-head"} in worker["env"]
    assert "/mnt/models" in [mount["mountPath"] for mount in worker["volumeMounts"]]
    assert not warnings_of(world)


def test_vllms_workers_run_the_leaders_image_and_flags():
    served = model("vLLM", storageUri="pvc://weights", runtimeVersion="v9", args=["--max-model-len=9"])
    leader, worker, _ = servers(planned(service(served, workerSpec={"pipelineParallelSize": 2})))
    assert (worker["image"], worker["args"]) == (leader["image"], leader["args"])
    assert (worker["name"], worker["args"][-1], "readinessProbe" in worker) == (
        "worker-container",
        "--max-model-len=9",
        False,
    )


def test_a_runtime_of_ones_own_gives_the_sizes_that_the_service_leaves_out():
    own = runtime()
    worker = {"name": "worker-container", "image": "worker:1", "args": ["--for={{.Name}}"]}
    own["spec"]["workerSpec"] = {"pipelineParallelSize": 3, "containers": [worker]}
    _, worker, count = servers(planned(service(model(runtime="mine"), workerSpec={}), own))
    assert (worker["image"], worker["args"], count) == ("worker:1", ["--for=model"], 2)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"minReplicas": 0}, "spec.predictor.minReplicas: groups of pods cannot scale to zero"),
        ({"canaryTrafficPercent": 10}, "spec.predictor.canaryTrafficPercent: groups of pods cannot"),
        (
            {"model": model("vLLM", runtime="kserve-vllm")},
            "spec.predictor.workerSpec: the runtime kserve-vllm has no",
        ),
        ({"model": model("sklearn")}, "on several nodes"),
        ({"workerSpec": {"pipelineParallelSize": 2**31 - 1}}, "pods are too many"),
        (
            {"workerSpec": {"pipelineParallelSize": 0}},
            "spec.predictor.workerSpec.pipelineParallelSize: 0 is out",
        ),
        (
            {"model": model("vLLM", env=[{"name": "RAY_NODE_COUNT", "value": "9"}])},
            "sets RAY_NODE_COUNT itself",
        ),
    ],
)
def test_what_a_group_cannot_do_is_refused(fields, said):
    world = planned(service(**{"model": model("vLLM"), "workerSpec": {}} | fields))
    assert (said in world.message, owners(world)) == (True, []), world.message


def test_on_one_machine_a_runtime_without_workers_runs_alone():
    manifest = service(model("vLLM", runtime="slipway-transformers"), workerSpec={"pipelineParallelSize": 2})
    world = planned(manifest, backend=PROCESSES)
    assert owners(world) == ["model-predictor"]
    assert warnings_of(world)[0].startswith("spec.predictor.workerSpec: has no effect")
