"""The slipway command against pods that really run."""

import re

from tests.e2e.jobs import UNTIL_TOLD, shell_job
from tests.e2e.project import Project
from tests.harness.waiting import eventually


def test_a_failed_run_names_the_replica_its_exit_code_and_its_last_lines(
    project: Project, operator_image: str
):
    job = shell_job("doomed", operator_image, master="sleep 600", worker="echo loading; echo no data; exit 7")

    result = project.slipway("run", "--cluster", "-", input=job, check=False)

    assert result.returncode == 1, result.stdout + result.stderr
    # The last lines must follow the verdict; before it, they are only the live log.
    summary = re.compile(r"worker-0\b[^\n]*exit code 7.*loading.*no data", re.S)
    assert summary.search(result.stdout) or summary.search(result.stderr), result.stdout + result.stderr
    assert "Failed" in project.conditions("doomed")


def test_logs_and_list_show_a_job_that_kubectl_made(project: Project, operator_image: str):
    master = f"echo the master speaks; {UNTIL_TOLD}"
    job = shell_job("chatty", operator_image, master=master, worker="echo the worker speaks")
    project.kubectl("apply", "-f", "-", input=job)
    project.kubectl("wait", "--for=create", "pod/chatty-worker-0", "--timeout=120s")
    project.kubectl(
        "wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/chatty-worker-0", "--timeout=120s"
    )
    project.kubectl("wait", "--for=condition=Ready", "pod/chatty-master-0", "--timeout=120s")
    eventually(lambda: re.search(r"chatty\b.*Running", project.slipway("list").stdout))

    project.tell_to_finish("chatty-master-0")
    assert project.outcome("chatty") == "Succeeded"

    assert re.search(r"chatty\b.*Succeeded", project.slipway("list").stdout)
    logs = project.slipway("logs", "chatty").stdout
    assert re.search(r"master-0\b.*the master speaks", logs), logs
    assert re.search(r"worker-0\b.*the worker speaks", logs), logs
