import json
import subprocess

from tests.builders import FRAMEWORKS, conditions_of, exited, job, role, running, smallest, waiting
from tests.harness.rights import grant, revoked
from tests.harness.waiting import eventually


def test_a_job_runs_succeeds_and_takes_its_children_with_it(team, operator):
    team.apply(job(Master=role(), Worker=role(2)))
    team.report(running(), *team.pods(3))
    team.reaches("Running")
    assert team.all("services").keys() == team.all("pods").keys()
    team.report(exited(0), "job-master-0")
    status = team.reaches("Succeeded")
    assert conditions_of(status) == [("Created", "True"), ("Running", "False"), ("Succeeded", "True")]
    assert team.kubectl("get", "pytorchjobs", "--no-headers").stdout.split()[:2] == ["job", "Succeeded"]
    assert team.slipway("list").stdout.splitlines()[1].split()[:4] == [
        "job",
        "PyTorchJob",
        "Succeeded",
        "3/3",
    ]
    event = team.event("PyTorchJobSucceeded")
    assert (event["source"]["component"], event["involvedObject"]["name"]) == ("pytorchjob-controller", "job")
    for reason in ("SuccessfulCreatePod", "SuccessfulCreateService", "ExitedWithCode"):
        team.event(reason)
    team.kubectl("delete", "pytorchjob/job")
    eventually(lambda: not team.all("pods,services"), 60)
    counts = [
        operator.metric(
            f"training_operator_jobs_{what}_total", framework="pytorch", job_namespace=team.namespace
        )
        for what in ("created", "successful", "failed", "deleted")
    ]
    assert counts == [1, 1, 0, 1]


def deadlines(team):
    return {name: pod["spec"].get("activeDeadlineSeconds") for name, pod in team.all("pods").items()}


def test_a_failure_stops_the_pods_that_run_and_deletes_those_that_wait(team, operator):
    team.apply(job(Master=role(1, "Never"), Worker=role(2, "Never")))
    team.pods(3)
    team.report(running(), "job-master-0")
    team.report(exited(1), "job-worker-0")
    eventually(lambda: deadlines(team) == {"job-master-0": 1, "job-worker-0": None})
    assert team.event("SuccessfulStopPod")["message"] == "Stopped pod: job-master-0"


def test_a_pod_that_may_not_be_stopped_is_deleted(team, operator):
    # A pod with a deadline counts against this quota, and one without does not.
    team.kubectl("create", "quota", "no-deadlines", "--hard=pods=0", "--scopes=Terminating")
    eventually(lambda: team.status("quota/no-deadlines").get("used"))
    team.apply(job(Master=role(1, "Never"), Worker=role(1, "Never")))
    team.report(running(), *team.pods(2))
    team.report(exited(1), "job-worker-0")
    assert list(team.pods(1)) == ["job-worker-0"]


def test_a_clean_exit_after_the_kubelets_kill_is_no_success(team, operator):
    team.apply(job(Master=role(1, "Never", livenessProbe={"exec": {"command": ["true"]}})))
    metadata = team.pods(1)["job-master-0"]["metadata"]
    subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
    subject |= {"kind": "Pod", "fieldPath": "spec.containers{pytorch}"}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "kill"}, "reason": "Killing"}
    team.apply(event | {"involvedObject": subject})
    team.report(exited(0), "job-master-0")
    team.reaches("Failed")
    eventually(lambda: any("/events?watch" in each.get("url", "") for each in operator.log()))


def test_our_init_containers_pass_wherever_the_main_container_does(team, start_operator):
    team.kubectl("label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce=restricted")
    bounds = {"min": {"cpu": "250m", "memory": "200Mi"}, "maxLimitRequestRatio": {"cpu": 1, "memory": 1}}
    spec = {"limits": [{"type": "Container", **bounds}]}
    team.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "bounds"}, "spec": spec})
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    context |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    main = {"securityContext": context, "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}
    grant(team, "exec")
    start_operator("--pytorch-init-container-image=waiter:1")
    team.apply(job(Master=role(**main), Worker=role(**main)), job("MPIJob", "mpi", Launcher=role(**main)))
    added = {each["name"] for pod in team.pods(3).values() for each in pod["spec"].get("initContainers", ())}
    assert added == {"init-pytorch", "kubectl-delivery"}


def test_a_running_job_costs_no_writes_even_across_a_restart(team, start_operator):
    first = start_operator()
    policy = {
        "metrics": [
            {
                "type": "Resource",
                "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
            }
        ]
    }
    team.apply(
        job(Worker=role(2), spec={"elasticPolicy": policy}, run_policy={"activeDeadlineSeconds": 3600})
    )
    team.report(running(), *team.pods(2))
    team.says("running")
    assert list(team.all("hpa")) == ["job"]
    first.kill()
    operator = start_operator().ready()
    eventually(lambda: operator.metric("slipway_reconciles_total"))
    with operator.reacting():
        team.kubectl("label", "pytorchjob/job", "poke=1")
    assert operator.writes() == 0


def test_the_deadline_and_the_time_to_live_fire_by_themselves(team, operator):
    grant(team, "exec")
    policy = {"activeDeadlineSeconds": 2, "ttlSecondsAfterFinished": 1}
    team.apply(*(smallest(kind, role(), name=kind.lower(), run_policy=policy) for kind in FRAMEWORKS))
    eventually(lambda: not team.all(",".join(FRAMEWORKS)))
    assert all("deadline" in team.event(f"{kind}Failed")["message"] for kind in FRAMEWORKS)


def test_suspend_resume_and_scale(team, operator):
    team.apply(job(Worker=role(2), spec={"elasticPolicy": {"minReplicas": 1, "maxReplicas": 3}}))
    team.report(running(), *team.pods(2))
    team.reaches("Running")
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"suspend": True}}})
    team.reaches("Suspended")
    eventually(lambda: not team.all("pods,services"))
    workers = {"Worker": {"template": {"spec": {"nodeSelector": {"pool": "b"}}}}}
    team.patch("pytorchjob/job", {"spec": {"runPolicy": {"suspend": False}, "pytorchReplicaSpecs": workers}})
    assert [pod["spec"]["nodeSelector"] for pod in team.pods(2).values()] == [{"pool": "b"}] * 2
    for count in (3, 1):
        team.kubectl("scale", "pytorchjob/job", f"--replicas={count}")
        team.pods(count)
    eventually(lambda: list(team.all("services")) == ["job-worker-0"])


def test_a_large_job_is_made_whole_with_each_child_written_once(team, operator):
    team.apply(job(Master=role(), Worker=role(299)))
    team.pods(300)
    assert operator.metric("slipway_api_requests_total", method="POST", code="409") == 0


def test_a_refused_pod_is_explained_on_the_job_which_goes_on_when_it_can(team, operator):
    team.apply(job(Master=role(pod={"serviceAccountName": "trainer"})))
    team.says('serviceaccount "trainer" not found')
    assert team.event("FailedCreatePod")["type"] == "Warning"
    assert "FailedCreatePod" in operator.warnings()
    team.kubectl("create", "serviceaccount", "trainer")
    team.pods(1)
    team.says("waiting for its pods")


def test_another_owners_pod_is_neither_taken_nor_touched(team, operator):
    team.kubectl("run", "job-master-0", "--image=theirs")
    before = team.uids()
    team.apply(job(Master=role()))
    team.says("not this workload's")
    assert team.uids() == before


def test_a_job_resubmitted_under_its_name_is_not_judged_by_its_predecessors_pods(team, operator):
    team.apply(job(Master=role(1, "Never", metadata={"finalizers": ["test/hold"]})))
    team.report(exited(1), *team.pods(1))
    team.reaches("Failed")
    old = team.uids()
    team.kubectl("delete", "pytorchjob/job")
    team.apply(job(Master=role(1, "Never")))
    team.says("an earlier PyTorchJob")
    team.patch("pod/job-master-0", {"metadata": {"finalizers": None}})
    eventually(lambda: team.uids() not in ({}, old), 60)
    assert conditions_of(team.status()) == [("Created", "True")]


def test_a_gang_restarts_together_and_why_says_what_it_then_waits_for(team, start_operator):
    start_operator("--job-default=restart=gang")
    team.apply(job(Master=role(), Worker=role(2)))
    team.report(running(), *team.pods(3))
    team.says("running")
    before = team.uids()
    team.kubectl("delete", "pod/job-worker-1", "--wait=false")
    eventually(lambda: len(uids := set(team.uids().values())) == 3 and not uids & set(before.values()), 60)
    assert team.status()["slipway"]["recovery"]["restarts"] == 1
    team.report(waiting("ImagePullBackOff", "not found"), "job-worker-0")
    team.says("not found")
    assert "check the image's name" in team.slipway("why", "job").stdout


def test_without_the_right_to_read_logs_no_job_is_taken_for_stalled(team, operator):
    with revoked(team.plane, "logs"):
        team.apply(job(Master=role(1, "Never"), annotations={"slipway.dev/stall-timeout": "1s"}))
        team.report(running(), *team.pods(1))
        assert "role `logs` is not installed" in team.event("LogsUnreadable")["message"]
        team.reaches("Running")


def test_run_cluster_will_not_follow_a_job_that_runs_other_code(team):
    team.apply(job(Master=role(script="old")))
    result = team.slipway("run", "--cluster", "-", input=json.dumps(job(Master=role(script="new"))))
    assert (result.returncode, "with another spec" in result.stderr) == (2, True)


def test_namespace_confines_the_operator(team, make_team, operator):
    other = make_team()
    other.apply(job(Master=role()))
    team.apply(job(Master=role()))
    team.pods(1)
    assert (other.status(), other.all("pods")) == ({}, {})


def test_run_cluster_applies_everything_follows_and_reports(team, operator, tmp_path):
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    file = tmp_path / "job.json"
    file.write_text(json.dumps(job(Master=role(1, "Never"))) + json.dumps(settings))
    command = ["slipway", "run", "--cluster", "-n", team.namespace, "-o", "json", file]
    with subprocess.Popen(command, env=team.plane.env, stdout=subprocess.PIPE) as process:
        try:
            team.report(exited(3), *team.pods(1))
            (report,) = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert (process.returncode, report["state"], report["firstFailure"]["exitCode"]) == (1, "Failed", 3)
    assert "settings" in team.all("configmaps")
    again = team.slipway("run", "--cluster", file)
    assert (again.returncode, "has already run" in again.stderr) == (2, True)


def test_run_cluster_changes_nothing_if_the_server_refuses_any_of_it(team):
    good = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "good"}}
    bad = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "bad"}, "spec": {"prts": []}}
    result = team.slipway(
        "run", "--cluster", "-", input="\n".join(map(json.dumps, (good, job(Master=role()), bad)))
    )
    assert (result.returncode, "<stdin>:3: error" in result.stderr, "prts" in result.stderr) == (
        2,
        True,
        True,
    )
    assert not {"good", "job"} & team.all("configmaps,pytorchjobs").keys()
