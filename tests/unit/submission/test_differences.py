"""What `slipway list` shows of how runs differed."""

import shlex

import msgspec
import pytest

from slipway.kube.objects import Workload
from slipway.submission.differences import differences
from slipway.submission.prepare import prepare
from slipway.submission.request import RunRequest
from tests.builders import job, role, service


@pytest.fixture
def run(tmp_path):
    def workload(command, **flags):
        return prepare(RunRequest(folder=tmp_path, command=shlex.split(command), **flags)).workloads[0][1]

    return workload


def written(command, **env):
    """A PyTorchJob that no flag has shaped."""
    master = role()
    variables = [{"name": name, "value": value} for name, value in env.items()]
    master["template"]["spec"]["containers"][0] |= {"command": command, "env": variables}
    return msgspec.convert(job(Master=master), Workload)


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (
            ["torchrun t.py --lr 0.1 --epochs 3", "torchrun t.py --epochs=3 --lr=0.2"],
            ["--lr=0.1", "--lr=0.2"],
        ),
        (["python t.py --shift -1", "python t.py --shift -2 --amp"], ["--shift=-1", "--shift=-2 --amp"]),
        (["python t.py lr=1 model=a", "python t.py model=a lr=2"], ["lr=1", "lr=2"]),
        (["python t.py data 10", "python t.py data 20"], ["10", "20"]),
        (["sh -c 'python t.py --lr 1'", "sh -c 'python t.py --lr 2'"], ["--lr=1", "--lr=2"]),
        (["python t.py --lr 1", "python t.py --lr 1"], ["", ""]),
        (["python train.py --lr 1", "python -m evaluate --lr 2"], ["", ""]),
    ],
)
def test_arguments_are_compared_among_runs_of_one_program(run, commands, expected):
    assert [" ".join(each) for each in differences([run(command) for command in commands])] == expected


def test_a_service_is_compared_only_with_its_own_other_runs():
    def served(name, weights):
        manifest = service(name=name, containers=[{"command": ["python", "serve.py", weights]}])
        return msgspec.convert(manifest, Workload)

    services = [served("iris", "old"), served("iris", "new"), served("chat", "large")]
    assert differences(services) == [["old"], ["new"], []]


def test_variables_and_sizes_are_compared_too(run):
    runs = [run("python t.py", env={"LR": "1", "A": "b"}, nodes=2), run("python t.py", env={"A": "b"})]
    assert differences(runs) == [["LR=1", "nodes=2"], []]
    assert differences([written(["t.py"], LR="1"), written(["t.py"], LR="2")]) == [["LR=1"], ["LR=2"]]


@pytest.mark.parametrize(
    "with_a_secret",
    [
        written(["t.py"], HF_TOKEN="hunter22"),
        written(["t.py"], DATABASE="postgres://me:hunter22@db/x"),
        written(["t.py"], DATA="https://example.com/a?signature=hunter22"),
        written(["t.py", "--api-key", "hunter22"]),
        written(["t.py", "--password=hunter22 hunter22"]),
        written(["t.py", "--data=https://example.com/a?signature=hunter22"]),
        written(["sh", "-c", "A=1 WANDB_API_KEY=hunter22 python t.py --token hunter22"]),
        written(["sh", "-c", "python t.py --password 'a hunter22'"]),
    ],
)
def test_a_secrets_value_is_never_shown(with_a_secret):
    shown, _ = differences([with_a_secret, written(["t.py"])])
    assert shown
    assert "hunter22" not in str(shown)


def test_what_an_env_file_holds_is_never_shown(run, tmp_path):
    (tmp_path / "keys").write_text("INNOCENT=hunter22")
    assert differences([run("t.py", env_file=["keys"]), run("t.py")]) == [["INNOCENT=***"], []]


@pytest.mark.parametrize("flags", ["[1]", "{", "3"])
def test_a_workload_that_cannot_be_read_has_none(flags):
    metadata = {"name": "odd", "annotations": {"slipway.dev/flags": flags}}
    spec = {"trainer": {"command": 7, "env": [None]}, "predictor": {"containers": "none"}}
    manifest = {"apiVersion": "v1", "kind": "TrainJob", "metadata": metadata, "spec": spec}
    assert differences([msgspec.convert(manifest, Workload)]) == [[]]
