import json

import pytest

from slipway.cli.main import main
from tests.builders import job, role
from tests.harness.corpus import job_files


@pytest.fixture
def slipway(tmp_path, capsys):
    def call(command, *manifests):
        (file := tmp_path / "input.json").write_text("\n---\n".join(map(json.dumps, manifests)))
        code = main([command, str(file), "-o", "json"])
        out, said = capsys.readouterr()
        return code, json.loads(out)["items"] if out else [], said

    return call


@pytest.mark.parametrize("file", job_files(), ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_every_job_in_the_corpus_converts_to_one_with_as_many_pods(file, slipway, capsys):
    def items(command):
        assert main([command, str(file), "-o", "json"]) == 0
        return json.loads(capsys.readouterr().out)["items"]

    before = items("render")
    code, after, said = slipway("render", *items("convert"))
    assert code == 0, said
    assert sum(each["kind"] == "Pod" for each in after) == sum(each["kind"] == "Pod" for each in before)


def test_a_plain_torchrun_job_needs_no_runtime_of_its_own(slipway):
    roles = {
        name: role(count, command=["torchrun", "train.py"]) for name, count in (("Master", 1), ("Worker", 3))
    }
    _, (made,), _ = slipway("convert", job(**roles, spec={"nprocPerNode": "8"}, run_policy={"suspend": True}))
    trainer = {"image": "image:1", "command": ["torchrun", "train.py"], "numNodes": 4, "numProcPerNode": 8}
    assert made["spec"] == {"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer, "suspend": True}


def test_what_has_no_equivalent_is_listed_and_what_comes_after_follows(slipway):
    policy = {"ttlSecondsAfterFinished": 5, "cleanPodPolicy": "All"}
    first = job(
        Master=role(args=["lead"]), Worker=role(2, "ExitCode"), run_policy=policy, spec={"elasticPolicy": {}}
    )
    second = job(name="second", Master=role(), annotations={"slipway.dev/after": "PyTorchJob/job"})
    code, made, said = slipway("convert", first, second)
    fields = (
        "cleanPodPolicy",
        "elasticPolicy",
        "restartPolicy",
        "containers[0].args",
    )
    assert (code, [each for each in fields if f"{each}: " not in said]) == (0, [])
    assert made[-1]["metadata"]["annotations"] == {"slipway.dev/after": "TrainJob/job"}
    assert made[1]["metadata"]["annotations"] == {"slipway.dev/ttl": "5s"}


def test_files_with_nothing_to_convert_are_bad_input(slipway):
    code, _, said = slipway("convert", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    assert (code, "hold no job" in said) == (2, True)


def test_a_torchrun_job_that_names_the_old_variables_keeps_them(slipway):
    own_cpus = {
        "name": "CPUS",
        "valueFrom": {"resourceFieldRef": {"containerName": "pytorch", "resource": "limits.cpu"}},
    }
    env = [own_cpus, {"name": "PET_NPROC_PER_NODE", "value": "2"}]
    _, made, _ = slipway("convert", job(Master=role(command=["torchrun", "--node_rank=$(RANK)"], env=env)))
    _, children, _ = slipway("render", *made)
    (container,) = children[-1]["spec"]["containers"]
    assert container["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] == "node"
    assert "RANK" in [each["name"] for each in container["env"]]


def test_two_jobs_of_one_name_are_refused(slipway):
    code, _, said = slipway("convert", job(Master=role()), job("TFJob", Worker=role()))
    assert (code, "rename one" in said) == (2, True)
