"""A failure's lines outlast its pod, whatever the replica wrote."""

import json

from tests.builders import job, role, train_job
from tests.e2e.project import PATIENCE
from tests.harness.waiting import eventually

# More than a termination message holds, as a launcher's footer is.
CHATTER = "import atexit; atexit.register(print, 'cleaning up the workspace\\n' * 100)"


def why(project, name):
    return json.loads(project.slipway("why", name, "-o", "json").stdout)


def finished(project, name):
    eventually(lambda: why(project, name)["state"] in ("Succeeded", "Failed"), PATIENCE, interval=1)
    return why(project, name)


def test_the_lines_of_a_failure_outlast_its_pod(project, operator_image):
    def python_job(name, program, **options):
        master = role(1, "Never", image=operator_image, command=["python", "-c", program])
        return job(name=name, Master=master, **options)

    flaky = (
        "import os; attempt = os.environ['SLIPWAY_ATTEMPT']; attempt == '0' and open('/flaky'); print('done')"
    )
    endless_line = (
        "import sys; [sys.stdout.write('x' * 2**20) for _ in range(200)]; print(); raise KeyError('late')"
    )
    binary = "import os; os.write(1, bytes(range(256)) * 4000); os._exit(3)"
    project.apply(
        python_job("cleaned", f"{CHATTER}; import peft", run_policy={"cleanPodPolicy": "All"}),
        train_job(
            "torch-distributed",
            name="once",
            image=operator_image,
            command=["python", "-c", flaky],
            annotations={"slipway.dev/restart": "gang"},
        ),
        python_job("endless-line", endless_line),
        python_job("binary", binary),
    )

    missing = "ModuleNotFoundError: No module named 'peft'"
    assert finished(project, "cleaned")["message"].endswith(missing)
    eventually(lambda: not project.pods("cleaned"))
    text = project.slipway("why", "cleaned").stdout
    assert missing in text.splitlines()[0]
    assert "Advice: " in text
    assert missing in project.slipway("logs", "cleaned").stdout
    eventually(lambda: missing in project.kubectl("get", "events").stdout)

    once = finished(project, "once")
    assert (once["state"], once["firstFailure"]["attempt"]) == ("Succeeded", 0)
    assert once["lastLines"][-1] == "FileNotFoundError: [Errno 2] No such file or directory: '/flaky'"

    for name, code in (("endless-line", 1), ("binary", 3)):
        assert finished(project, name)["firstFailure"]["exitCode"] == code
        text = project.slipway("why", name).stdout
        assert len(text) < 6000
        assert "\0" not in text
        assert ("KeyError: 'late'" in text) == (name == "endless-line")
