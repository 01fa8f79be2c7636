"""A detached run in real containers, whose user is not ours."""

import pytest

from tests.builders import job
from tests.harness.waiting import eventually
from tests.local.containers.desk import AS_APP, once


@pytest.mark.slow
def test_it_is_entered_copied_stopped_resumed_and_deleted(desk):
    script = "echo step >> /work/log; echo own > /tmp/own; echo x > /cache/x; exec sleep 600"
    volumes = [
        {"name": "work", "persistentVolumeClaim": {"claimName": "work"}},
        {"name": "cache", "emptyDir": {}},
    ]
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("work", "cache")]
    pod = {"volumes": volumes, "terminationGracePeriodSeconds": 0}
    slipway = desk.slipway

    def is_up():
        return slipway("exec", "--local", "job", "--", "cat", "/cache/x").returncode == 0

    master = once(script, image=AS_APP, pod=pod, volumeMounts=mounts)
    desk.succeed(job(Master=master), flags=["--containers", "--detach"])
    try:
        eventually(is_up)
        inside = slipway("exec", "--local", "job", "--", "sh", "-c", "cat; id -un; exit 7", input="in ")
        assert (inside.returncode, inside.stdout) == (7, "in app\n")
        assert slipway("cp", "--local", "job:/tmp/own", "home").returncode == 0
        assert (desk.path / "home/own").read_text() == "own\n"
        slipway("stop", "--local", "job")
        assert "it is on no volume" in slipway("cp", "--local", "job:/tmp/own", "home").stderr
        slipway("resume", "--local", "job")
        eventually(is_up)
        assert slipway("cp", "--local", "job:/work/.", "home").returncode == 0
        assert (desk.path / "home/log").read_text() == "step\nstep\n"
    finally:
        deleted = slipway("delete", "--local", "job", "--claim", "work")
    assert deleted.returncode == 0, deleted.stderr
    assert slipway("prune", "--all").returncode == 0
    assert [*desk.path.glob(".slipway/runs/*"), *desk.path.glob(".slipway/claims/*/*")] == []
    eventually(lambda: not desk.user.leftovers())
