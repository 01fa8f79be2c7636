"""Logs, silence and stacks, with a real kubelet and container runtime."""

import json
import re
import subprocess

import pytest

from slipway.kube.pod_security import restricted
from tests.builders import job, role
from tests.e2e.project import Project
from tests.hangs import NESTED_BARS, STUCK_LOADER
from tests.harness.waiting import eventually

QUICK = {"terminationGracePeriodSeconds": 1}
SLEEPER = """
import ctypes, os, time
def load(): time.sleep(600)
if os.environ["RANK"] == "1":
    # PR_SET_DUMPABLE. Like Yama, it leaves the process to those who have SYS_PTRACE.
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
print("loading", flush=True)
load()
"""


def wait_for_lines(project, name, text, count):
    eventually(
        lambda: project.slipway("logs", name, check=False).stdout.count(text) == count, 240, interval=1
    )


def test_bars_and_the_flags_of_logs(project: Project, operator_image: str):
    # The runtime passes on the first 16 KB of this bar, and holds back the rest.
    bar = "import sys, time\nfor n in range(2500): sys.stderr.write(f'\\r{n:04}/2500')\ntime.sleep(600)"
    manifest = job(
        Master=role(image=operator_image, command=["python", "-c", bar], pod=QUICK),
        Worker=role(
            policy="Never", image=operator_image, command=["python", "-c", NESTED_BARS, "/tmp/finish"]
        ),
    )
    project.apply(manifest)
    wait_for_lines(project, "job", "batch 199/300", 1)
    wait_for_lines(project, "job", "[job-master-0]", 1)

    def lines(*flags):
        printed = project.slipway("logs", "job", *flags).stdout.replace("[job-worker-0] ", "")
        return [line for line in printed.splitlines() if "/init-pytorch]" not in line]

    assert lines("-r", "master-0") == ["[job-master-0] 163"]
    assert lines("-r", "worker-0", "--tail=3") == ["starting", "epoch 0/2", "batch 199/300"]
    silences = json.loads(project.slipway("why", "job", "-o", "json").stdout)["silences"]
    assert [each["lastLine"] for each in silences] == ["163", "batch 199/300"]

    command = ["slipway", "logs", "job", "-n", project.namespace, "-f", "--tail=9", "-r", "worker-0"]
    with subprocess.Popen(command, env=project.cluster.env, stdout=subprocess.PIPE, text=True) as following:
        assert "[job-worker-0] starting\n" in following.stdout
        project.tell_to_finish("job-worker-0")
        assert following.stdout.read() == "[job-worker-0] epoch 2/2\n[job-worker-0] the loss is NaN\n"
    assert lines("-r", "worker-0") == ["starting", "epoch 2/2", "the loss is NaN"]
    (last,) = lines("-r", "worker-0", "--tail=1", "--timestamps")
    assert re.fullmatch(r"20\S+Z the loss is NaN", last)


@pytest.mark.slow
def test_a_tail_that_begins_within_a_huge_line_says_so(project: Project, operator_image: str):
    script = r"head -c 5000000 /dev/zero | tr '\0' x; printf 'Error\n\377\n'; exit 3"
    project.apply(job(Master=role(policy="Never", image=operator_image, script=script)))
    assert project.outcome("job") == "Failed"
    huge, binary = project.slipway("logs", "job", "--tail=2").stdout.splitlines()
    assert (huge[:17], huge[-6:], binary) == ("[job-master-0] …x", "xError", "[job-master-0] \ufffd")
    assert len(project.slipway("why", "job").stdout) < 5000


@pytest.mark.slow
def test_logs_shows_what_failed_after_a_restart(project: Project, operator_image: str):
    in_place = "if [ -e /state/ran ]; then echo again; sleep 600; fi; touch /state/ran; echo broke; exit 3"
    state = {"volumes": [{"name": "state", "emptyDir": {}}]} | QUICK
    mounts = [{"name": "state", "mountPath": "/state"}]
    as_a_gang = 'echo "broke in $SLIPWAY_ATTEMPT"; exit 3'
    project.apply(
        job(
            name="container",
            Master=role(
                1, "OnFailure", image=operator_image, script=in_place, pod=state, volumeMounts=mounts
            ),
        ),
        job(
            name="gang",
            Master=role(1, "OnFailure", image=operator_image, script=as_a_gang),
            run_policy={"backoffLimit": 1},
            annotations={"slipway.dev/restart": "gang"},
        ),
    )
    wait_for_lines(project, "container", "again", 1)
    assert project.slipway("logs", "container").stdout.split() == [
        *("[container-master-0]", "broke"),
        *("[container-master-0]", "again"),
    ]
    assert project.outcome("gang") == "Failed"
    assert re.findall(r"broke in (\d)", project.slipway("logs", "gang").stdout) == ["0", "1"]
    kept = project.slipway("logs", "gang", "--attempt=0")
    assert (kept.stdout, "were kept" in kept.stderr) == ("[gang-master-0] broke in 0\n", True)
    assert project.slipway("logs", "gang", "--tail=5").stdout == "[gang-master-0] broke in 1\n"


@pytest.mark.slow
def test_stacks_takes_the_least_rights_and_says_why_it_is_refused(
    project: Project, operator_image: str, tmp_path
):
    def sleeper(**fields):
        return role(image=operator_image, command=["python", "-c", SLEEPER], pod=QUICK, **fields)

    def enforce(level):
        label = f"pod-security.kubernetes.io/enforce={level}"
        project.cluster.kubectl("label", "--overwrite", "namespace", project.namespace, label)

    # In the first job, only the image says which user it runs as.
    project.apply(
        job(name="plain", Master=sleeper()),
        job(Master=sleeper(securityContext=restricted(1234)), Worker=sleeper(securityContext=restricted())),
    )
    wait_for_lines(project, "plain", "loading", 1)
    wait_for_lines(project, "job", "loading", 2)
    assert "load (<string>:3)" in project.slipway("stacks", "plain").stdout

    enforce("restricted")
    result = project.slipway("stacks", "job")
    assert result.stdout.startswith("rank 0 (master-0):\n  <module> (<string>:8)\n  load (<string>:3)\n")
    assert re.search("no stack from worker-0: .*SYS_PTRACE.*violates PodSecurity", result.stderr)

    enforce("privileged")
    assert project.slipway("stacks", "job", "-r", "worker-0").stdout.startswith("rank 1 (worker-0):")
    assert project.conditions("job") == {"Created", "Running"}

    project.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", "--user=sam")
    config = json.loads(project.kubectl("config", "view", "--flatten", "--minify", "-o", "json").stdout)
    config["users"][0]["user"]["as"] = "sam"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    as_sam = ("stacks", "job", "-r", "master-0", "--kubeconfig", tmp_path / "kubeconfig")
    refused = project.slipway(*as_sam, check=False)
    assert refused.returncode == 2
    project.cluster.kubectl(*re.search("`kubectl (.*)`", refused.stderr)[1].split())
    project.kubectl("create", "rolebinding", "debug", "--role=debug", "--user=sam")
    assert project.slipway(*as_sam).stdout.startswith("rank 0 (master-0):")


@pytest.mark.slow
def test_stacks_of_torchrun_in_another_image(project: Project, pytorch_image: str):
    script = 'printf %s "$PROGRAM" > /tmp/train.py; torchrun --nproc-per-node=2 /tmp/train.py'
    env = [{"name": "PROGRAM", "value": STUCK_LOADER}]
    as_root = {"runAsUser": 0}
    project.apply(
        job(Master=role(image=pytorch_image, script=script, env=env, securityContext=as_root, pod=QUICK))
    )
    wait_for_lines(project, "job", "has stepped", 2)
    printed = project.slipway("stacks", "job").stdout
    assert "__getitem__ (/tmp/train.py:11)" in printed
    assert "The odd one is rank 1 (master-0)." in printed
