"""A job's whole life without kubectl, as a user who has only `edit`, in a restricted namespace."""

import hashlib
import json
import os
import pty
import select
import subprocess
import sys
import termios
from dataclasses import dataclass
from pathlib import Path

import pytest

from slipway.kube.pod_security import restricted
from tests.builders import job, role
from tests.e2e.project import Project
from tests.harness.commands import run
from tests.harness.services import container, service
from tests.harness.waiting import eventually

# Only its own user can read its checkpoint, and it takes a moment to save as it is stopped.
TRAINER = """
import os, pathlib, signal, sys, time
os.umask(0o077)
def log(word):
    with open("out/a log é", "a") as file:
        print(word, file=file)
def save(*_):
    time.sleep(0.5)
    log("saved")
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
pathlib.Path("out/model.pt").write_bytes(os.urandom(20_000_000))
log(sys.argv[1])
while sys.argv[1] != "last":
    time.sleep(1)
"""
# The command, with a reader's lease made short, and a link on which 24 MiB take longer than that.
SLOW_LINK = """
import sys, time
from slipway.backends.copying import reader
from slipway.cli import inside, main
reader._LEASE_SECONDS = 8
reader._RENEW_SECONDS = 1
inside._Meter.show = lambda *_: time.sleep(0.1)
sys.exit(main.main())
"""


@dataclass(frozen=True)
class Editor:
    """A user at work in a folder. `claim` is where the node keeps the claim `results`."""

    folder: Path
    claim: Path
    env: dict[str, str]

    def slipway(self, *arguments, **options):
        return run("slipway", *arguments, cwd=self.folder, env=self.env, timeout=180, **options)

    def start(self, *arguments, **options):
        return subprocess.Popen(["slipway", *arguments], cwd=self.folder, env=self.env, **options)

    def wait_until_running(self, name):
        eventually(
            lambda: self.slipway("exec", name, "--", "sh", "-c", ":", check=False).returncode == 0, 120
        )


@pytest.fixture
def editor(project: Project, provide_volume, tmp_path) -> Editor:
    project.kubectl("label", "namespace", project.namespace, "pod-security.kubernetes.io/enforce=restricted")
    project.kubectl("create", "rolebinding", "sam", "--clusterrole=edit", "--user=sam")
    config = json.loads(project.cluster.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "sam"
    config["contexts"][0]["context"]["namespace"] = project.namespace
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    made = Editor(
        tmp_path / "work", tmp_path / "claim", os.environ | {"KUBECONFIG": f"{tmp_path}/kubeconfig"}
    )
    made.folder.mkdir()
    made.claim.mkdir()
    made.claim.chmod(0o777)
    provide_volume("results", made.claim)
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "results"}}
    project.apply(claim | {"spec": spec})
    return made


def digests(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}


def check_the_terminal(editor):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 101))
    settings = termios.tcgetattr(ours)
    shown = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return text in shown

    script = "trap 'exit 9' INT; while sleep 0.05; do stty size; done"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with editor.start("exec", "train", "--", "sh", "-c", script, **streams) as process:
        try:
            eventually(lambda: shows(b"31 101"))
            termios.tcsetwinsize(ours, (42, 120))
            eventually(lambda: shows(b"42 120"))
            os.write(ours, b"\x03")
            assert process.wait(60) == 9
        finally:
            process.kill()
    assert termios.tcgetattr(ours) == settings
    os.close(ours)
    os.close(theirs)


def test_a_job_is_entered_replaced_stopped_resumed_copied_and_deleted(editor, project, operator_image):
    (editor.folder / "train.py").write_text(TRAINER)
    flags = ("--cluster", "--detach", "--name", "train", "--image", operator_image, "--mount", "results:out")
    log = editor.claim / "a log é"
    editor.slipway("run", *flags, "--", "python", "train.py", "first")
    eventually(log.exists, 120)
    editor.wait_until_running("train")
    assert editor.slipway("wait", "train", "--timeout", "0.5", check=False).returncode == 124

    text = "0123456789" * 100_000
    program = 'cat; printf "%s|" "$@" >&2; exit 7'
    words = ("sh", "-c", program, "sh", "$(HOME) +&;é", "", "--")
    inside = editor.slipway("exec", "train", "-r", "node-0", "--", *words, input=text, check=False)
    assert (inside.returncode, inside.stdout == text, inside.stderr) == (7, True, "$(HOME) +&;é||--|")
    assert editor.slipway("exec", "train", "--", "no-such-program", check=False).returncode == 127
    check_the_terminal(editor)
    editor.slipway("cp", "train:train.py", "../running")
    assert (editor.folder / "../running/train.py").read_text() == TRAINER

    editor.slipway("stop", "train")
    assert log.read_text().split() == ["first", "saved"]
    assert editor.slipway("wait", "train", check=False).returncode == 1
    editor.slipway("cp", "train:out", "../stopped")
    assert digests(editor.folder / "../stopped/out") == digests(editor.claim)

    editor.slipway("resume", "train")
    eventually(lambda: log.read_text().count("first") == 2, 120)
    editor.slipway("run", *flags, "--replace", "--", "python", "train.py", "last")
    editor.slipway("wait", "train")
    assert log.read_text().split() == ["first", "saved", "first", "saved", "last"]
    gone = editor.slipway("cp", "train:train.py", "..", check=False)
    assert (gone.returncode, "only what is under /workdir/out can still be" in gone.stderr) == (2, True)

    editor.slipway("delete", "train")
    left = ("get", "trainjobs,jobs,pods,pvc", "--output=name")
    eventually(lambda: project.kubectl(*left).stdout == "persistentvolumeclaim/results\n")


@pytest.mark.slow
def test_a_bare_image_is_read_and_a_reader_takes_the_owners_user_and_outlives_no_kill(
    editor, project, operator_image
):
    script = (
        "/bin/mkdir /tmp/bin; /bin/ln -s /bin/sh /bin/cat /bin/readlink /tmp/bin; "
        "until [ -e /out/done ]; do /bin/sleep 0.1; done"
    )
    bare = role(
        policy="Never",
        image=operator_image,
        command=["/bin/sh", "-c", script],
        env=[{"name": "PATH", "value": "/tmp/bin"}],
        securityContext=restricted(),
        volumeMounts=[{"name": "out", "mountPath": "/out"}],
        pod={"volumes": [{"name": "out", "persistentVolumeClaim": {"claimName": "results"}}]},
    )
    (editor.claim / "step 1").mkdir()
    (editor.claim / "step 1/poids é").write_text("weights")
    editor.slipway("run", "--cluster", "--detach", "-", input=json.dumps(job(Master=bare)))
    editor.wait_until_running("job")
    assert "starting a pod" not in editor.slipway("cp", "job:/out/step 1", "bare").stderr
    assert digests(editor.folder / "bare/step 1") == digests(editor.claim / "step 1")

    (editor.claim / "done").touch()
    editor.slipway("wait", "job")
    # As if the image had named this user.
    os.chown(editor.claim / "step 1", 4321, 4321)
    (editor.claim / "step 1").chmod(0o700)
    assert "the user 4321" in editor.slipway("cp", "job:/out/step 1/poids é", "private").stderr
    assert (editor.folder / "private/poids é").read_text() == "weights"

    data = os.urandom(24 * 2**20)
    (editor.claim / "huge").write_bytes(data)
    slowly = [sys.executable, "-c", SLOW_LINK, "cp", "job:/out/huge"]
    run(*slowly, "slow", cwd=editor.folder, env=editor.env, timeout=180)
    assert hashlib.sha256(data).hexdigest() == digests(editor.folder / "slow")["huge"]
    with subprocess.Popen([*slowly, "killed"], cwd=editor.folder, env=editor.env) as process:
        try:
            eventually(lambda: list(editor.folder.glob("killed/*/copy")), 120)
        finally:
            process.kill()
    readers = ("get", "jobs,pods", "--selector=app.kubernetes.io/component=claim-reader", "--output=name")
    assert "job.batch/job-cp-" in project.kubectl(*readers).stdout
    assert not (editor.folder / "killed/huge").exists()
    eventually(lambda: not project.kubectl(*readers).stdout, 120, interval=1)
    editor.slipway("delete", "job", "--claim", "results")
    eventually(lambda: not project.kubectl("get", "pvc", "--output=name").stdout)


@pytest.mark.slow
def test_a_service_is_waited_for_entered_stopped_resumed_and_deleted(editor, project, operator_image):
    server = container("exec python -m http.server 8080", operator_image) | {"securityContext": restricted()}
    manifest = service("files", predictor={"containers": [server], "terminationGracePeriodSeconds": 1})
    editor.slipway("run", "--cluster", "--detach", "-", input=json.dumps(manifest))
    assert editor.slipway("wait", "files").stdout.startswith("Ready: files http")
    editor.slipway("stop", "files")
    assert "Running" not in project.kubectl("get", "pods").stdout
    editor.slipway("resume", "files")
    editor.slipway("wait", "files")
    assert editor.slipway("exec", "files", "--", "printenv", "PORT").stdout == "8080\n"
    editor.slipway("delete", "files")
    assert "Running" not in project.kubectl("get", "pods").stdout
