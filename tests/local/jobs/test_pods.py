"""The local backend as a small kubelet."""

import json
import os

import pytest

from slipway.local.mounts import Mounts
from slipway.local.ports import LocalPeers
from tests.builders import job, role

SETTINGS = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "settings"},
    "data": {"RATE": "0.1", "a.sh": "echo ran"},
}
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "keys"},
    "data": {"token": "aHVudGVyMg=="},
}
CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
MOUNT = [{"name": "v", "mountPath": "/data"}]


def said(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return [line.partition("] ")[2] for line in result.stdout.splitlines() if line.startswith("[")]


def test_variables_resolve_and_expand_as_in_kubernetes(folder):
    env = [
        {"name": "EARLY", "value": "$(POD) $(C_RATE)"},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {
            "name": "INDEX",
            "valueFrom": {
                "fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}
            },
        },
        {"name": "MEBI", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}},
        {"name": "NONE", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "x", "optional": True}}},
    ]
    words = [
        "$(EARLY)",
        "$(POD)/$(INDEX)",
        "$(MEBI)",
        "$(TOKEN)",
        "$(NONE)",
        "$$(RANK)",
        "$(RANK); `id` $(HOME)",
    ]
    master = role(
        command=["printf", "%s\\n"],
        args=words,
        env=env,
        resources={"limits": {"memory": "1Gi"}},
        envFrom=[{"prefix": "C_", "configMapRef": {"name": "settings"}}],
    )
    assert said(folder.run(job(Master=master), SETTINGS, SECRET)) == [
        "$(POD) 0.1",
        "job-master-0/0",
        "1024",
        "hunter2",
        "$(NONE)",
        "$(RANK)",
        "0; `id` $(HOME)",
    ]


def test_a_claim_keeps_its_files_between_runs_and_can_be_mapped(folder):
    manifest = job(
        Master=role(script="echo x >> /data/count; grep -c x /data/count", pod=CLAIM, volumeMounts=MOUNT)
    )
    assert [said(folder.run(manifest)) for _ in range(2)] == [["1"], ["2"]]
    assert said(folder.run(manifest, flags=["--volume", "data=mine"])) == ["1"]
    assert (folder.path / "mine/count").read_text() == "x\n"


def test_files_come_from_config_maps_and_secrets_and_no_secret_stays_on_disk(folder):
    volumes = [
        {"name": "code", "configMap": {"name": "settings", "defaultMode": 0o755}},
        {"name": "keys", "secret": {"secretName": "keys", "items": [{"key": "token", "path": "deep/t"}]}},
    ]
    mounts = [
        {"name": "code", "mountPath": "/opt/run.sh", "subPath": "a.sh"},
        {"name": "keys", "mountPath": "/keys/"},
    ]
    master = role(
        script="/opt/run.sh; wc -c < /keys/deep/t; realpath /keys/deep/t",
        pod={"volumes": volumes},
        volumeMounts=mounts,
    )
    ran, size, path = said(folder.run(job(Master=master), SETTINGS, SECRET))
    assert (ran, size, os.path.exists(path)) == ("ran", "7", False)
    assert not any(
        b"hunter2" in file.read_bytes() for file in folder.path.glob(".slipway/**/*") if file.is_file()
    )


def test_a_mount_inside_another_is_there(folder):
    volumes = [{"name": "v", "emptyDir": {}}, {"name": "code", "configMap": {"name": "settings"}}]
    mounts = [*MOUNT, {"name": "code", "mountPath": "/data/a.sh", "subPath": "a.sh"}]
    master = role(script="sh a.sh", workingDir="/data", pod={"volumes": volumes}, volumeMounts=mounts)
    assert said(folder.run(job(Master=master), SETTINGS)) == ["ran"]


def test_init_containers_run_in_order_and_a_sidecar_is_stopped_at_the_end(folder):
    def init(name, script, **more):
        return {"name": name, "image": "i", "command": ["sh", "-c", script], "volumeMounts": MOUNT, **more}

    probe = {"exec": {"command": ["test", "-e", "/data/up"]}, "periodSeconds": 1, "failureThreshold": 60}
    sidecar = init(
        "side", "sleep 0.3; echo side > /data/up; sleep 600", restartPolicy="Always", startupProbe=probe
    )
    pod = {
        "initContainers": [sidecar, init("then", "echo then >> /data/up")],
        "volumes": [{"name": "v", "emptyDir": {}}],
    }
    assert said(
        folder.run(job(Master=role(script="cat up", workingDir="/data", pod=pod, volumeMounts=MOUNT)))
    ) == ["side", "then"]


def test_a_failed_init_container_is_named_and_the_main_one_never_runs(folder):
    pod = {
        "initContainers": [{"name": "fetch", "image": "i", "command": ["sh", "-c", "echo no data; exit 4"]}]
    }
    result = folder.run(job(Master=role(1, "Never", script="touch ran", pod=pod)))
    assert (result.returncode, (folder.path / "ran").exists()) == (1, False)
    assert result.stdout.endswith("exit code 4 in container fetch. Its last lines:\n  no data\n")


def test_a_failing_liveness_probe_ends_a_hung_container(folder):
    probe = {"httpGet": {"port": "pytorchjob-port"}, "periodSeconds": 1, "failureThreshold": 1}
    result = folder.run(job(Master=role(1, "Never", script="sleep 600", livenessProbe=probe)))
    assert (result.returncode, "liveness probe failed" in result.stdout) == (1, True)


def test_runs_side_by_side_get_their_own_ports_and_share_out_the_cores(folder):
    script = (
        "echo $MASTER_ADDR:$MASTER_PORT job-master-0:23456 $OMP_NUM_THREADS $PET_NPROC_PER_NODE; sleep 600"
    )
    manifest = job(Master=role(script=script), Worker=role(script=script))
    env = os.environ.copy()
    env.pop("OMP_NUM_THREADS", None)
    runs = []
    for _ in range(2):
        process = folder.start(manifest, env=env)
        (told,) = {tuple(process.stdout.readline().split()[1:]) for _ in range(2)}
        assert told[1:] == (told[0], str(max(len(os.sched_getaffinity(0)) // 2, 1)), "1")
        runs.append(told[0])
    assert runs[0] != runs[1]


def test_command_supplies_what_the_image_would_have(folder):
    manifest = job(Master=role(args=["from args"]))
    refused = folder.run(manifest)
    assert (refused.returncode, "--command" in refused.stderr) == (2, True)
    assert said(folder.run(manifest, flags=["--command", "echo 'a  b'"])) == ["a  b from args"]


def test_a_manifest_may_come_on_standard_input_beside_foreign_kinds(folder):
    other = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "board"}}
    text = json.dumps(other) + json.dumps(
        job(Master=role(script="cat; echo done", pod={"nodeSelector": {"a": "b"}}))
    )
    result = folder.slipway("run", "-", input=text)
    assert said(result) == ["done"]
    assert "passing over Deployment board" in result.stderr
    assert "ignoring image, nodeSelector" in result.stderr


REFUSED = {
    "no such program": (job(Master=role(command=["no-such-program"])), [], "not a program on this machine"),
    "no such Secret": (
        job(Master=role(script="true", envFrom=[{"secretRef": {"name": "s"}}])),
        [],
        "envFrom[0].secretRef",
    ),
    "suspended": (
        job(Master=role(script="true"), run_policy={"suspend": True}),
        [],
        "spec.runPolicy.suspend",
    ),
    "too many": (job("TFJob", Worker=role(129, script="true")), [], "limit of 128"),
    "a mistyped claim": (
        job(Master=role(script="true", pod=CLAIM)),
        ["--volume", "dta=x"],
        "did you mean 'data'?",
    ),
}


@pytest.mark.parametrize(("manifest", "flags", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_run_here_is_refused_before_anything_starts(folder, manifest, flags, cause):
    result = folder.run(job(name="fine", Master=role(script="touch ran")), manifest, flags=flags)
    assert (result.returncode, os.listdir(folder.path)) == (2, ["job.yaml"])
    assert cause in result.stderr


PATHS = {
    "/data": "/L",
    "--in=/data/a,/data/b": "--in=/L/a,/L/b",
    "cat '/data/a' >/data/b; ls /data /data": "cat '/L/a' >/L/b; ls /L /L",
    'open(f"/data/{x}")': 'open(f"/L/{x}")',
    "${DIR:-/data} /usr:/data file:///data/a": "${DIR:-/L} /usr:/L file:///L/a",
    "/data/deep/a": "/D/a",
}
PATHS |= {
    text: text
    for text in ("/database", "/data.csv", "/srv/data", "./data", "s3://data/a", '"$HOME"/data', "$(X)/data")
}


@pytest.mark.parametrize(("text", "expected"), PATHS.items())
def test_a_mount_path_is_rewritten_only_where_it_begins_a_whole_path(text, expected):
    assert Mounts({"/data": "/L", "/data/deep": "/D"}).rewrite(text) == expected


@pytest.mark.parametrize(
    ("text", "label", "expected"),
    [
        ("tcp://j-master-0:9", "", "tcp://127.0.0.1:9"),
        ("j-master-0.team.svc.cluster.local", "", "127.0.0.1"),
        ("j-master-0", "--master_addr", "127.0.0.1"),
        ("--run-name=j-master-0", "", "--run-name=j-master-0"),
        ("/out/j-master-0/log other:9", "", "/out/j-master-0/log other:9"),
    ],
)
def test_a_replicas_name_is_rewritten_only_where_it_is_an_address(text, label, expected):
    assert LocalPeers().rewrite(text, {"j-master-0"}, label) == expected
