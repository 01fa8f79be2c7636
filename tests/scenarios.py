"""Jobs that must end the same way as processes, in containers and on a cluster."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.builders import job, replicated, role, train_job, training_runtime
from tests.harness.waiting import eventually

# Each pod has the scenario's folder at $OUT.
IDLE = 'trap "echo stopped > $OUT/$HOSTNAME; exit 0" TERM; touch "$OUT/up"; sleep 600 & wait'
ONCE_UP = 'until [ -e "$OUT/up" ]; do sleep 0.1; done; '
# On a cluster a pod's status is a moment late, and one that has not started is not waited for.
SAVES_SLOWLY = 'echo half > "$OUT/shard"; touch "$OUT/up"; sleep 7; echo whole > "$OUT/shard"'
SAVES_ON_SIGTERM = 'trap "exit 0" TERM; sleep 600 & wait'
FAILING_PROBE = {
    "exec": {"command": ["false"]},
    "initialDelaySeconds": 1,
    "periodSeconds": 1,
    "failureThreshold": 1,
}


@dataclass(frozen=True)
class Scenario:
    """A file of manifests, and how its job must end on either backend."""

    documents: list[dict]
    state: str
    # Words of the job's last message.
    message: str
    # What the pods leave in their folder.
    files: dict[str, str] = field(default_factory=dict)
    # The last lines of the first replica to fail.
    last_lines: list[str] | None = None
    # Words that `slipway run` prints on standard error.
    says: str = ""


def never(script, replicas=1, **container):
    return role(replicas, "Never", script=script, **container)


def with_sidecar(main, script):
    main["template"]["spec"]["containers"].append({"name": "sidecar", "command": ["sh", "-c", script]})
    return main


SCENARIOS = {
    "a worker that is still saving is waited for": Scenario(
        [job(Master=never(ONCE_UP + "true"), Worker=never(SAVES_SLOWLY))],
        "Succeeded",
        "succeeded",
        files={"shard": "whole"},
    ),
    "so is a TrainJob's other job": Scenario(
        [
            training_runtime(
                replicated(script=ONCE_UP + "true"),
                replicated("saver", "", script=SAVES_SLOWLY),
                successPolicy={"operator": "All", "targetReplicatedJobs": ["node"]},
            ),
            train_job(),
        ],
        "Succeeded",
        "succeeded",
        files={"shard": "whole"},
    ),
    "the job that comes next sees the whole of it": Scenario(
        [
            job(name="first", Master=never(ONCE_UP + "true"), Worker=never(SAVES_SLOWLY)),
            job(
                Master=never('cp "$OUT/shard" "$OUT/copy"'),
                annotations={"slipway.dev/after": "PyTorchJob/first"},
            ),
        ],
        "Succeeded",
        "succeeded",
        files={"copy": "whole"},
    ),
    "a worker is stopped when it falls silent, and no sooner": Scenario(
        [
            job(
                Master=never(ONCE_UP + "true"),
                Worker=never(f'touch "$OUT/up"; for n in $(seq 20); do echo $n; sleep 0.5; done; {IDLE}'),
                annotations={"slipway.dev/linger": "6s"},
            )
        ],
        "Succeeded",
        "stopped job-worker-0 after 6s of silence",
        files={"job-worker-0": "stopped"},
    ),
    "a worker that fails after the success is named": Scenario(
        [
            job(
                Master=never(ONCE_UP + "true"),
                Worker=never('touch "$OUT/up"; sleep 7; echo disk full; exit 28'),
            )
        ],
        "Succeeded",
        "succeeded, though job-worker-0 failed with exit code 28",
        last_lines=["disk full"],
    ),
    "a parameter server is stopped when the workers are done": Scenario(
        [job("TFJob", PS=never(IDLE), Worker=never(ONCE_UP + "true"))],
        "Succeeded",
        "succeeded",
        files={"job-ps-0": "stopped"},
    ),
    "a failure stops the other replicas": Scenario(
        [job(Master=never(IDLE), Worker=never(ONCE_UP + "echo bad shape; exit 5"))],
        "Failed",
        "job-worker-0 failed with exit code 5",
        files={"job-master-0": "stopped"},
        last_lines=["bad shape"],
    ),
    "a container that its probe kills is restarted until the backoff limit": Scenario(
        [
            job(
                Master=role(script=SAVES_ON_SIGTERM, livenessProbe=FAILING_PROBE),
                run_policy={"backoffLimit": 1},
            )
        ],
        "Failed",
        "backoff limit of 1",
    ),
    "and fails the job if it may not be restarted": Scenario(
        [job(Master=never(SAVES_ON_SIGTERM, startupProbe=FAILING_PROBE))],
        "Failed",
        "was killed for failing its liveness or startup probe",
    ),
    "a sidecar's output is not progress": Scenario(
        [
            job(
                Master=with_sidecar(never("exec sleep 600"), "while :; do echo tick; sleep 0.5; done"),
                annotations={"slipway.dev/stall-timeout": "3s"},
            )
        ],
        "Failed",
        "no replica has logged for 3 s",
    ),
    "a sidecar that keeps the job running is named": Scenario(
        [job(Master=with_sidecar(never("true"), "sleep 8"))],
        "Succeeded",
        "succeeded",
        says="sidecar keeps the pod running",
    ),
    "the folder that a program starts in is no mount": Scenario(
        [
            job(
                Master=never(
                    'touch /tmp/mark; [ -e mark ] || echo apart > "$OUT/where"',
                    volumeMounts=[{"name": "scratch", "mountPath": "/tmp"}],
                    pod={"volumes": [{"name": "scratch", "emptyDir": {}}]},
                )
            )
        ],
        "Succeeded",
        "succeeded",
        files={"where": "apart"},
    ),
    "a variable may refer to the job's own": Scenario(
        [
            job(
                Master=never(
                    '[ "$STORE" = "$MASTER_ADDR:$MASTER_PORT" ] && echo "$WORLD_SIZE" > "$OUT/size"',
                    env=[{"name": "STORE", "value": "$(MASTER_ADDR):$(MASTER_PORT)"}],
                ),
                Worker=never("true", replicas=0),
                run_policy={"schedulingPolicy": {"queue": "night"}},
            )
        ],
        "Succeeded",
        "succeeded",
        files={"size": "1"},
        says="schedulingPolicy: has no effect",
    ),
}


def pod_specs(value):
    if isinstance(value, dict) and "containers" in value:
        yield value
    elif isinstance(value, dict):
        yield from pod_specs(list(value.values()))
    elif isinstance(value, list):
        for each in value:
            yield from pod_specs(each)


def manifest_of(scenario, image, out):
    """The scenario's file, for pods of that image that share the folder `out`."""
    documents = copy.deepcopy(scenario.documents)
    for pod in pod_specs(documents):
        pod["terminationGracePeriodSeconds"] = 5
        pod.setdefault("volumes", []).append({"name": "out", "hostPath": {"path": str(out)}})
        for container in pod["containers"]:
            container["image"] = image
            container.setdefault("env", []).append({"name": "OUT", "value": "/out"})
            container.setdefault("volumeMounts", []).append({"name": "out", "mountPath": "/out"})
    return "\n---\n".join(map(json.dumps, documents))


def start_all(run_one, folder, at_once):
    """Starts every scenario, since most of them only wait. `run_one` gets a scenario and its folder."""

    def run_in_own_folder(number, scenario):
        out = folder / str(number)
        out.mkdir()
        out.chmod(0o777)
        return run_one(scenario, out), out

    with ThreadPoolExecutor(at_once) as pool:
        return {
            name: pool.submit(run_in_own_folder, number, scenario)
            for number, (name, scenario) in enumerate(SCENARIOS.items())
        }


def check_ending(scenario, result, out):
    """`result` is that of `slipway run -o json`."""
    assert result.returncode == (0 if scenario.state == "Succeeded" else 1), result.stdout + result.stderr
    report = json.loads(result.stdout)[-1]
    assert report["state"] == scenario.state
    assert scenario.message in report["message"]
    assert scenario.says in result.stderr
    if scenario.last_lines is not None:
        assert report["lastLines"] == scenario.last_lines
    for name, text in scenario.files.items():
        # A cluster's pods may still be stopping when the command returns.
        eventually((out / name).exists, what=name)
        assert (out / name).read_text() == f"{text}\n"
