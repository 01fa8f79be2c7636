"""From flags to manifests, and from those to pods."""

import base64
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.api.run_annotations import FLAGS, POD_SECURITY
from slipway.cli.main import main
from slipway.errors import RejectedError, UserError
from slipway.kube.rules import containers_of
from slipway.local.variables import expand
from slipway.submission.command_job import name_from
from slipway.submission.env_files import read_env_file
from slipway.submission.variables import literal
from tests.builders import (
    FRAMEWORKS,
    exited,
    model,
    mpi_job,
    replicated,
    role,
    service,
    smallest,
    train_job,
    training_runtime,
)
from tests.unit.submission.projects import bundle_of, manifest_of, pods_of, world_of, write

JOBS = {
    **{kind: lambda kind=kind: [smallest(kind, role())] for kind in FRAMEWORKS if kind != "MPIJob"},
    "MPIJob v1": lambda: [mpi_job("v1")],
    "MPIJob v2beta1": lambda: [mpi_job("v2beta1")],
    "TrainJob": lambda: [train_job("torch-distributed")],
    "TrainJob over MPI": lambda: [train_job("deepspeed-distributed", numNodes=2)],
    "TrainJob on its own runtime": lambda: [training_runtime(replicated("trainers")), train_job()],
}


def variables(container):
    return {entry["name"]: entry.get("value") for entry in container.get("env", ())}


def mounts(container):
    return {mount["mountPath"]: mount["name"] for mount in container.get("volumeMounts", ())}


@settings(derandomize=True, max_examples=300)
@given(st.text("$()A' ", max_size=12))
def test_the_kubelets_expansion_gives_back_what_was_typed(text):
    assert expand(literal(text), {"A": "expanded", "": "expanded"}) == text


@pytest.mark.parametrize("manifests", JOBS.values(), ids=JOBS)
def test_every_kind_gets_the_overrides_and_the_folder(folder, manifests):
    flags = {"name": "lr3", "image": "mine:2", "command": ["go", "$(A)"], "env": {"LR": "1e-3"}}
    pods = pods_of(bundle_of(folder, *manifests(), workdir=".", **flags), storage_image="ours:1")
    assert all(name.startswith("lr3-") for name in pods)
    for pod in pods.values():
        container = pod["containers"][0]
        (unpacker,) = (each for each in pod["initContainers"] if each["name"] == "slipway-workdir")
        assert (container["image"], variables(container)["LR"]) == ("mine:2", "1e-3")
        assert (unpacker["image"], container["workingDir"]) == ("ours:1", "/workdir")
        assert mounts(container)["/workdir"] in mounts(unpacker).values()
    # MPI's workers go on waiting for the launcher.
    leads = [name for name in pods if "launcher" in name] or list(pods)
    assert [name for name in pods if pods[name]["containers"][0].get("command") == ["go", "$$(A)"]] == leads


@pytest.mark.parametrize("manifests", JOBS.values(), ids=JOBS)
def test_every_container_of_every_kind_can_be_restricted(folder, manifests):
    write(folder, {"r.txt": "numpy"})
    *others, job = manifests()
    job["metadata"]["annotations"] = {POD_SECURITY.key: "restricted"}
    for pod in pods_of(bundle_of(folder, *others, job, workdir=".", pip="r.txt", command=["go"])).values():
        for _, container in containers_of(pod):
            context = container["securityContext"]
            assert (context["runAsUser"], context["runAsNonRoot"]) == (1000, True)
            assert (context["allowPrivilegeEscalation"], context["capabilities"]) == (
                False,
                {"drop": ["ALL"]},
            )
            assert context["seccompProfile"] == {"type": "RuntimeDefault"}


def test_a_user_that_the_manifest_chose_is_kept(folder):
    job = smallest("JAXJob", role(pod={"securityContext": {"runAsUser": 7}}))
    job["metadata"]["annotations"] = {POD_SECURITY.key: "restricted"}
    (pod,) = pods_of(bundle_of(folder, job, workdir=".")).values()
    assert pod["securityContext"] == {"runAsUser": 7}
    assert not any("runAsUser" in each["securityContext"] for _, each in containers_of(pod))


def test_an_alias_does_not_carry_an_override_into_a_sidecar(folder):
    text = """
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata: {name: job}
spec:
  jaxReplicaSpecs:
    Worker:
      template:
        spec:
          containers:
          - {name: helper, image: a, env: &env [{name: A, value: a}]}
          - {name: jax, image: a, env: *env}
"""
    write(folder, {"job.yaml": text})
    (pod,) = pods_of(bundle_of(folder, files=["job.yaml"], env={"A": "b"}, image="b")).values()
    assert [(each["image"], variables(each)["A"]) for each in pod["containers"]] == [("a", "a"), ("b", "b")]


def test_a_service_gets_the_overrides_too(folder):
    manifest = service(model(storageUri="s3://b/m"))
    shaped = manifest_of(bundle_of(folder, manifest, command=["serve"], env={"A": "1"}, image="b", name="m2"))
    served = shaped["spec"]["predictor"]["model"]
    assert (served["command"], served["image"], variables(served)) == (["serve"], "b", {"A": "1"})
    assert shaped["metadata"]["name"] == "m2"


def test_locally_a_command_reaches_the_jobs_of_a_runtime_that_has_no_trainer(folder):
    runtime = training_runtime(replicated("a", ""), replicated("b", ""))
    pods = pods_of(bundle_of(folder, runtime, train_job(), command=["go"], cluster=False))
    assert [pod["containers"][0]["command"] for pod in pods.values()] == [["go"], ["go"]]


def test_a_commands_flags_reach_its_pods(folder):
    flags = {"nodes": 2, "gpus": 8, "cpu": 4, "memory": "16Gi", "mount": ["a:out", "a:/data"], "queue": "q"}
    bundle = bundle_of(folder, command=["torchrun", "train.py"], **flags)
    assert manifest_of(bundle)["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "q"}
    pods = pods_of(bundle)
    assert list(pods) == ["my-project-node-0-0", "my-project-node-0-1"]
    pod = pods["my-project-node-0-1"]
    container = pod["containers"][0]
    assert container["resources"]["limits"] == {"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": 8}
    assert pod["initContainers"][0]["resources"]["limits"] == {"cpu": "4", "memory": "16Gi"}
    assert mounts(container)["/workdir/out"] == mounts(container)["/data"]
    assert {"name": mounts(container)["/dev/shm"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]
    assert ("RANK" in variables(container), variables(container)["PYTHONUNBUFFERED"]) == (False, "1")


def test_a_claim_is_mounted_in_an_mpi_launcher_too(folder):
    bundle = bundle_of(folder, command=["mpirun", "x"], runtime="mlx-distributed", nodes=2, mount=["a:/out"])
    assert ["/out" in mounts(pod["containers"][0]) for pod in pods_of(bundle).values()] == [True, True]


@pytest.mark.parametrize(("retries", "expected"), [(None, ("Failed", 0)), (1, ("Pending", 1))])
def test_a_command_is_retried_only_on_request(folder, retries, expected):
    world = world_of(bundle_of(folder, command=["go"], nodes=2, retries=retries))
    world.pods["my-project-node-0-1"]["status"] = exited(1, "node")
    world.settle()
    assert (world.status["phase"], world.status["slipway"].get("attempt", 0)) == expected


@pytest.mark.parametrize(
    ("flags", "unpacks_itself"),
    [
        ({"command": ["python3.12", "a.py"], "mount": ["c:out"]}, True),
        ({"command": ["/opt/conda/bin/python", "a.py"]}, True),
        ({"command": ["bin/python", "a.py"]}, False),
        ({"command": ["python", "a.py"], "mount": ["c:runs/out"]}, False),
        ({"command": ["torchrun", "a.py"]}, False),
    ],
)
def test_only_an_image_that_must_have_python_unpacks_by_itself(folder, flags, unpacks_itself):
    (pod,) = pods_of(bundle_of(folder, **flags)).values()
    assert ("initContainers" not in pod) is unpacks_itself
    assert pod["containers"][0]["command"][-2:] == flags["command"]


@pytest.mark.parametrize("launcher", ["accelerate launch", "python -m accelerate.commands.launch"])
def test_accelerate_is_told_of_every_node_before_the_users_own_flags(folder, launcher):
    bundle = bundle_of(folder, command=[*launcher.split(), "--fsdp", "a.py"], nodes=2, gpus=4)
    command = " ".join(pods_of(bundle)["my-project-node-0-1"]["containers"][0]["command"])
    assert f"{launcher} --num_machines=2 --num_processes=8 --machine_rank=$(PET_NODE_RANK) " in command
    assert command.endswith(" --fsdp a.py")


def test_nodes_that_the_user_has_wired_are_left_alone(folder):
    bundle = bundle_of(folder, command=["python", "a.py"], nodes=2, env={"WORLD_SIZE": "1"})
    env = variables(pods_of(bundle)["my-project-node-0-1"]["containers"][0])
    assert (env["WORLD_SIZE"], "RANK" in env) == ("1", False)


def test_no_secret_is_in_the_job_or_in_the_record_of_its_flags(folder):
    write(folder, {".env": "PLAIN=hidden-1\nLR=overruled"})
    env = {"LR": "1e-3", "MAX_TOKENS": "9", "HF_TOKEN": "hidden-2", "DB": "pg://me:hidden-3@db/x"}
    bundle = bundle_of(folder, command=["go"], env=env, env_file=[".env"], cluster=False)
    assert "hidden" not in json.dumps([manifest_of(bundle), pods_of(bundle), bundle.notes])
    (secret,) = bundle.others
    assert base64.b64decode(secret.value["data"]["HF_TOKEN"]) == b"hidden-2"

    command = ["go", "--api-key", "hidden", "--lr", "3", "--token=hidden", "https://me:hidden@x/?a=b"]
    bundle = bundle_of(folder, command=command, env=env, env_file=[".env"], cluster=False)
    assert json.loads(manifest_of(bundle)["metadata"]["annotations"][FLAGS.key]) == {
        "command": ["go", "--api-key", "***", "--lr", "3", "--token=***", "***"],
        "env": {"LR": "1e-3", "MAX_TOKENS": "9", "PLAIN": "***", "HF_TOKEN": "***", "DB": "***"},
    }


def test_an_env_file_is_read_as_people_save_it(folder):
    lines = ["A=1", "", "# note", " export B = 'x $(y) ${A}' ", 'C="two', 'lines" # note', "D=", "E=a#b=c  "]
    write(folder, {"clean": "\n".join(lines), "windows": "\ufeff" + "\r\n".join(lines) + "\r\n"})
    expected = {"A": "1", "B": "x $(y) ${A}", "C": "two\nlines", "D": "", "E": "a#b=c"}
    assert [read_env_file(folder / name) for name in ("clean", "windows")] == [expected, expected]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("A=1\n\nhidden\n", ":3: write it as KEY=VALUE"),
        ("A='hidden\n", ":1: "),
        ("TOKEN: hidden\n", ":1: "),
        ("A=hidden".encode("utf-16"), "UTF-16"),
        ("A=" + "hidden" * 50_000, "256 KiB"),
    ],
    ids=range(5),
)
def test_a_bad_env_file_is_named_and_never_quoted(folder, content, said):
    write(folder, {"bad": content})
    with pytest.raises(UserError, match=said) as refusal:
        read_env_file(folder / "bad")
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("minGPT", "mingpt"), ("Crème_brûlée v2.1", "creme-brulee-v2-1"), ("2024", "job-2024"), ("模型", "job")],
)
def test_a_folders_name_becomes_a_jobs(name, expected):
    assert name_from(name) == expected


def test_a_long_folder_name_leaves_room_for_the_pods(folder):
    (folder / ("long-" * 30)).mkdir()
    assert len(pods_of(bundle_of(folder / ("long-" * 30), command=["go"], nodes=12))) == 12


BAD_FLAGS = [
    ([], "name a file, or give a command"),
    (["--nodes", "0", "--", "go"], "--nodes 0"),
    (["--memory", "16", "--", "go"], "such as 16Gi"),
    (["--memory", "16GB", "--", "go"], "such as 16Gi"),
    (["--name", "My Job", "--", "go"], "metadata.name"),
    (["--name", "a" * 60, "--", "go"], "63"),
    (["-e", "PET_NNODES=2", "--", "go"], "set by the runtime"),
    (["--mount", "/data", "--", "go"], "CLAIM:PATH"),
    (["--mount", "c:.", "--", "go"], "subfolder"),
    (["-e", "LR", "--", "go"], "KEY=VALUE"),
    (["-e", "a b=1", "--", "go"], "letters, digits"),
    (["--workdir", "absent", "--", "go"], "no such folder"),
    (["--pip", "absent", "--", "go"], "cannot be read"),
    (["--stage", "/tmp/x", "--", "go"], "s3://BUCKET"),
    (["--command", "a", "--", "b"], "only one"),
    (["--", "go", "\udcff"], "not UTF-8"),
    (["two.yaml", "--nodes", "2"], "set it in the file"),
    (["two.yaml", "--name", "a"], "the files hold 2"),
    (["two.yaml", "--stage", "s3://b"], "add --workdir"),
    (["mistyped.yaml", "-e", "A=1"], "mistyped.yaml:1: error: spec.trainer.env"),
]


@pytest.mark.parametrize(("flags", "said"), BAD_FLAGS, ids=[said for _, said in BAD_FLAGS])
def test_a_bad_flag_is_refused_in_plain_words(folder, monkeypatch, capfd, flags, said):
    two = [train_job("torch-distributed", name=name) for name in "ab"]
    write(folder, {"two.yaml": yaml.safe_dump_all(two), "mistyped.yaml": json.dumps(train_job(env="A"))})
    monkeypatch.chdir(folder)
    assert main(["render", *flags]) == 2
    assert said in capfd.readouterr().err


def test_render_prints_manifests_that_pass_the_check_and_no_secret_value(folder, monkeypatch, capfd):
    write(folder, {".env": "A=hidden", "train.py": ""})
    monkeypatch.chdir(folder)
    assert main(["render", "--env-file", ".env", "--", "torchrun", "train.py", "-n", "x", "--", "-e"]) == 0
    printed = capfd.readouterr().out
    archive, job = yaml.safe_load_all(printed)
    assert job["spec"]["trainer"]["command"] == ["torchrun", "train.py", "-n", "x", "--", "-e"]
    assert archive["type"] == "slipway.dev/archive"
    write(folder, {"rendered.yaml": printed})
    assert bundle_of(folder, files=["rendered.yaml"]).findings == []


def test_files_may_still_follow_two_dashes(folder, monkeypatch, capfd):
    write(folder, {"-job.yaml": json.dumps(train_job("torch-distributed"))})
    monkeypatch.chdir(folder)
    assert main(["render", "--", "-job.yaml"]) == 0
    assert "kind: Pod" in capfd.readouterr().out


def test_a_fault_in_a_file_keeps_the_name_that_was_typed(folder):
    with pytest.raises(RejectedError) as rejection:
        bundle_of(folder, train_job(numNodes="two"), image="b")
    assert rejection.value.findings[0].file == "job.yaml"
