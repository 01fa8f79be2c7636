import json

import pytest

from slipway.kube.objects import AUTOSCALER, SERVICE
from tests.builders import FRAMEWORKS, env_of, job, role, smallest
from tests.unit.world import World, started


def test_a_pod_and_its_service_carry_upstreams_names_and_labels():
    world = started(job(Master=role(), Worker=role(2)))
    labels = {
        "training.kubeflow.org/job-name": "job",
        "training.kubeflow.org/operator-name": "pytorchjob-controller",
        "training.kubeflow.org/replica-type": "worker",
        "training.kubeflow.org/replica-index": "1",
    }
    assert (
        list(world.pods) == list(world.children[SERVICE]) == ["job-master-0", "job-worker-0", "job-worker-1"]
    )
    pod = world.pods["job-worker-1"]
    assert pod["metadata"]["labels"] == labels | {"slipway.dev/attempt": "0"}
    assert pod["metadata"]["ownerReferences"] == [
        {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "job", "uid": "owner"}
        | {"controller": True, "blockOwnerDeletion": True}
    ]
    assert world.children[SERVICE]["job-worker-1"]["spec"] == {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": labels,
        "ports": [{"name": "pytorchjob-port", "port": 23456, "protocol": "TCP"}],
    }


def test_services_come_before_pods_and_the_lead_before_its_peers():
    plan = World(job(Worker=role(), Master=role())).plan()
    assert [(each.resource.kind, each.name) for each in plan.children] == [
        ("Service", "job-master-0"),
        ("Service", "job-worker-0"),
        ("Pod", "job-master-0"),
        ("Pod", "job-worker-0"),
    ]


@pytest.mark.parametrize("kind", FRAMEWORKS)
def test_a_templates_metadata_reaches_the_pod_and_ours_wins_a_clash(kind):
    labels = {"team": "vision", "training.kubeflow.org/job-name": "forged"}
    metadata = {
        "labels": labels,
        "annotations": {"sidecar.istio.io/inject": "false"},
        "finalizers": ["a.b/c"],
    }
    manifest = smallest(kind, role(metadata=metadata), annotations={"on": "the job"})
    (made,) = (pod["metadata"] for pod in started(manifest).pods.values())
    assert (made["labels"]["team"], made["labels"]["training.kubeflow.org/job-name"]) == ("vision", "job")
    assert (made["annotations"], made["finalizers"]) == (metadata["annotations"], ["a.b/c"])


@pytest.mark.parametrize(
    ("kind", "roles", "lead"),
    [
        ("PyTorchJob", ["Master", "Worker"], "job-master-0"),
        ("PyTorchJob", ["Worker"], "job-worker-0"),
        ("TFJob", ["Chief", "PS", "Worker"], "job-chief-0"),
        ("TFJob", ["Master", "Worker"], "job-master-0"),
        ("XGBoostJob", ["Master", "Worker"], "job-master-0"),
        ("JAXJob", ["Worker"], "job-worker-0"),
        ("PaddleJob", ["Master", "Worker"], "job-master-0"),
        ("PaddleJob", ["Worker"], None),
        ("TFJob", ["PS", "Worker", "Evaluator"], "job-worker-0"),
    ],
)
def test_one_pod_is_labelled_master(kind, roles, lead):
    pods = started(job(kind, **{name: role(2 if name == "Worker" else 1) for name in roles})).pods
    marked = {
        name for name, pod in pods.items() if pod["metadata"]["labels"].get("training.kubeflow.org/job-role")
    }
    assert marked == {lead} - {None}


@pytest.mark.parametrize(
    ("kind", "policy", "expected"),
    [
        ("PyTorchJob", None, "OnFailure"),
        ("TFJob", None, "Never"),
        ("TFJob", "ExitCode", "Never"),
        ("TFJob", "Always", "Always"),
    ],
)
def test_the_roles_restart_policy_reaches_the_pod(kind, policy, expected):
    assert (
        started(job(kind, Worker=role(1, policy))).pods["job-worker-0"]["spec"]["restartPolicy"] == expected
    )


def test_an_overridden_restart_policy_is_warned_of_once():
    world = started(job(Master=role(pod={"restartPolicy": "Never"})))
    world.settle()
    assert world.pods["job-master-0"]["spec"]["restartPolicy"] == "OnFailure"
    assert [each.reason for each in world.events] == ["SetPodTemplateRestartPolicy"]


def test_pytorchs_variables_follow_the_users_in_every_container():
    ports = [{"name": "pytorchjob-port", "containerPort": 1234}]
    worker = role(
        2, env=[{"name": "MINE", "value": "mine"}], pod={"initContainers": [{"name": "i", "image": "i"}]}
    )
    worker["template"]["spec"]["containers"].append({"name": "sidecar", "image": "s"})
    pod = started(job(Master=role(ports=ports), Worker=worker, spec={"nprocPerNode": "4"})).pods[
        "job-worker-1"
    ]
    ours = [
        ("PYTHONUNBUFFERED", "1"),
        ("MASTER_PORT", "1234"),
        ("PET_MASTER_PORT", "1234"),
        ("MASTER_ADDR", "job-master-0"),
        ("PET_MASTER_ADDR", "job-master-0"),
        ("WORLD_SIZE", "12"),
        ("RANK", "2"),
        ("PET_NODE_RANK", "2"),
        ("PET_NPROC_PER_NODE", "4"),
        ("PET_NNODES", "3"),
    ]
    main, sidecar = ([(each["name"], each["value"]) for each in c["env"]] for c in pod["spec"]["containers"])
    assert (main, sidecar) == ([("MINE", "mine"), *ours], ours)
    assert pod["spec"]["initContainers"] == [{"name": "i", "image": "i"}]


C10D = {"PET_NPROC_PER_NODE": "auto", "PET_RDZV_ENDPOINT": "job-worker-0:23456", "PET_RDZV_BACKEND": "c10d"}
ELASTIC = {
    "bounds default to the workers": ({}, C10D | {"PET_NNODES": "3:3"}),
    "one bound copies the other": ({"maxReplicas": 5, "rdzvConf": []}, C10D | {"PET_NNODES": "5:5"}),
    "everything": (
        {
            "minReplicas": 1,
            "maxReplicas": 4,
            "rdzvBackend": "etcd",
            "rdzvHost": "etcd",
            "rdzvPort": 2379,
            "rdzvId": "x",
        }
        | {"maxRestarts": 0, "nProcPerNode": 2, "standalone": True}
        | {"rdzvConf": [{"key": "b", "value": "1"}, {"key": "a", "value": "2"}]},
        {
            "PET_RDZV_ENDPOINT": "etcd:2379",
            "PET_RDZV_BACKEND": "etcd",
            "PET_NNODES": "1:4",
            "PET_MAX_RESTARTS": "0",
        }
        | {"PET_NPROC_PER_NODE": "2", "PET_RDZV_ID": "x", "PET_RDZV_CONF": "b=1,a=2", "PET_STANDALONE": "1"},
    ),
}


@pytest.mark.parametrize(("policy", "expected"), ELASTIC.values(), ids=ELASTIC)
def test_elastic_variables(policy, expected):
    pod = started(job(Worker=role(3), spec={"elasticPolicy": policy})).pods["job-worker-2"]
    assert env_of(pod) == {"PYTHONUNBUFFERED": "1", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"} | expected


def test_an_elastic_job_may_ask_for_the_shared_store():
    worker = role(3, env=[{"name": "TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "value": "0"}])
    pod = started(job(Worker=worker, spec={"elasticPolicy": {}})).pods["job-worker-2"]
    assert env_of(pod)["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] == "0"


def test_metrics_bring_an_autoscaler_that_goes_with_suspension():
    policy = {"minReplicas": 1, "maxReplicas": 3, "metrics": [{"type": "Resource"}]}
    world = started(job(Worker=role(2), spec={"elasticPolicy": policy}))
    target = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "job"}
    assert world.children[AUTOSCALER]["job"]["spec"] == {"scaleTargetRef": target, **policy}
    world.manifest["spec"]["runPolicy"] = {"suspend": True}
    world.step()
    assert not world.children[AUTOSCALER]


def test_only_workers_wait_for_the_master_and_only_given_an_image():
    pods = started(job(Master=role(), Worker=role()), pytorch_init_image="waiter:1").pods
    (wait,) = pods["job-worker-0"]["spec"]["initContainers"]
    assert (wait["name"], wait["image"], wait["command"][-3:]) == (
        "init-pytorch",
        "waiter:1",
        ["job-master-0", "20", "900"],
    )
    assert "initContainers" not in pods["job-master-0"]["spec"]
    assert "initContainers" not in started(job(Master=role(), Worker=role())).pods["job-worker-0"]["spec"]


def test_a_shared_service_replaces_the_others_for_the_whole_attempt():
    world = started(job(Master=role(), Worker=role(), annotations={"slipway.dev/services": "shared"}))
    pod = world.pods["job-worker-0"]
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("job-worker-0", "job")
    assert env_of(pod)["MASTER_ADDR"] == "job-master-0.job"
    world.manifest["metadata"]["annotations"] = {}
    world.step()
    assert list(world.children[SERVICE]) == ["job"]


def test_a_service_names_every_port_and_lists_each_once():
    ports = [{"containerPort": 23456}, {"containerPort": 6006}]
    service = started(job(Master=role(ports=ports))).children[SERVICE]["job-master-0"]
    assert [(each["name"], each["port"]) for each in service["spec"]["ports"]] == [
        ("pytorchjob-port", 23456),
        ("tcp-6006", 6006),
    ]


def test_tf_config_is_compact_sorted_and_covers_every_role():
    manifest = job("TFJob", worker=role(2), PS=role(), Evaluator=role(), Chief=role(0))
    config = env_of(started(manifest, cluster_domain="corp").pods["job-worker-1"])["TF_CONFIG"]
    assert config == (
        '{"cluster":{"chief":[],"evaluator":["job-evaluator-0.team.svc.corp:2222"],"ps":["job-ps-0.team.svc.corp:2222"],'
        '"worker":["job-worker-0.team.svc.corp:2222","job-worker-1.team.svc.corp:2222"]},'
        '"task":{"type":"worker","index":1},"environment":"cloud"}'
    )


def test_a_lone_tensorflow_replica_gets_no_config():
    assert env_of(started(job("TFJob", Worker=role())).pods["job-worker-0"]) == {}


@pytest.mark.parametrize(
    ("name", "cluster"),
    [
        (
            "worker-1",
            {
                "worker": {"1": "job-worker-1.team.svc:2222"},
                "ps": ["job-ps-0.team.svc:2222", "job-ps-1.team.svc:2222"],
            },
        ),
        ("ps-1", {"worker": {}, "ps": ["job-ps-1.team.svc:2222"]}),
        ("chief-0", {"worker": {}, "ps": []}),
    ],
)
def test_dynamic_workers_know_only_themselves_and_the_servers(name, cluster):
    manifest = job("TFJob", Chief=role(), PS=role(2), Worker=role(2), spec={"enableDynamicWorker": True})
    kind, index = name.split("-")
    config = json.loads(env_of(started(manifest).pods[f"job-{name}"])["TF_CONFIG"])
    assert config == {"cluster": cluster, "task": {"type": kind, "index": int(index)}}


PADDLE = {"PADDLE_JOB_ID": "job", "PADDLE_NNODES": "3"}
VARIABLES = [
    (
        "XGBoostJob",
        ["Master", "Worker"],
        "worker-1",
        {
            "MASTER_ADDR": "job-master-0",
            "MASTER_PORT": "9999",
            "WORLD_SIZE": "3",
            "RANK": "2",
            "WORKER_PORT": "9999",
            "WORKER_ADDRS": "job-worker-0,job-worker-1",
        },
    ),
    (
        "XGBoostJob",
        ["Master"],
        "master-0",
        {"MASTER_ADDR": "job-master-0", "MASTER_PORT": "9999", "WORLD_SIZE": "1", "RANK": "0"},
    ),
    (
        "JAXJob",
        ["Worker"],
        "worker-1",
        {
            "COORDINATOR_ADDRESS": "job-worker-0",
            "COORDINATOR_PORT": "6666",
            "NUM_PROCESSES": "2",
            "PROCESS_ID": "1",
        },
    ),
    (
        "PaddleJob",
        ["Master", "Worker"],
        "master-0",
        PADDLE | {"POD_IP_DUMMY": None, "PADDLE_MASTER": "$(POD_IP_DUMMY):36543", "PADDLE_SERVER_NUM": "1"},
    ),
    (
        "PaddleJob",
        ["Master", "Worker"],
        "worker-0",
        PADDLE | {"PADDLE_MASTER": "job-master-0:36543", "PADDLE_TRAINER_NUM": "1"},
    ),
    (
        "PaddleJob",
        ["Worker"],
        "worker-1",
        PADDLE | {"PADDLE_NNODES": "2", "PADDLE_MASTER": "job-worker-0:36543"},
    ),
]


@pytest.mark.parametrize(("kind", "roles", "pod", "expected"), VARIABLES)
def test_the_other_kinds_variables(kind, roles, pod, expected):
    pods = started(job(kind, **{name: role(2 if name == "Worker" else 1) for name in roles})).pods
    assert env_of(pods[f"job-{pod}"]) == {"PYTHONUNBUFFERED": "1"} | expected
