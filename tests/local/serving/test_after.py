"""`slipway.dev/after`."""

from tests.builders import job, role
from tests.harness.services import FILE_SERVER, container, service


def after(name: str) -> dict[str, str]:
    return {"slipway.dev/after": f"PyTorchJob/{name}"}


def trainer(script: str = "sleep 0.5; echo learnt > /out/weights", name: str = "train", **options) -> dict:
    volumes = [{"name": "out", "persistentVolumeClaim": {"claimName": "models"}}]
    mounts = [{"name": "out", "mountPath": "/out"}]
    master = role(1, "Never", script=script, pod={"volumes": volumes}, volumeMounts=mounts)
    return job(name=name, Master=master, **options)


def server() -> dict:
    """Fails if it starts before the weights are there."""
    main = container(f"cat /mnt/models/weights && exec {FILE_SERVER}", STORAGE_URI="pvc://models")
    return service("model", annotations=after("train"), predictor={"containers": [main]})


def test_each_waits_for_the_one_before_whatever_the_order_in_the_file(serve):
    prepare = trainer("sleep 0.5; echo data > /out/data", "prepare")
    train = trainer("sleep 0.5; cp /out/data /out/weights", annotations=after("prepare"))

    assert serve(server(), train, prepare).fetch("model", "/weights") == "data\n"


def test_a_job_that_fails_holds_the_service_back_for_good(folder):
    result = folder.run(trainer("echo learnt > /out/weights; exit 5"), server())

    assert result.returncode == 1
    assert "model cannot go on: waiting for PyTorchJob/train, which has failed" in result.stdout
    assert "model-predictor" not in result.stdout


def test_a_job_of_an_earlier_run_counts_only_if_it_succeeded(folder, serve):
    def refusal() -> str:
        result = folder.run(server())
        assert result.returncode == 2
        return result.stderr

    assert "PyTorchJob/train is not in the files" in refusal()
    assert folder.run(trainer("exit 5")).returncode == 1
    assert "did not succeed in an earlier run" in refusal()
    assert folder.run(trainer()).returncode == 0

    assert serve(server()).fetch("model", "/weights") == "learnt\n"


def test_a_circle_is_refused(folder):
    hen = trainer(name="train", annotations=after("egg"))
    egg = trainer(name="egg", annotations=after("train"))

    result = folder.run(hen, egg, server())

    assert result.returncode == 2
    assert result.stderr.count("wait, in the end, for itself") == 2
