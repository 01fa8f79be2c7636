import json

import pytest

from tests.e2e.project import PATIENCE
from tests.harness.commands import run

PROGRAM = """
import sys
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import CustomTrainer, TrainerClient, options


def train():
    import time

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    # Each node knows one of the two weights.
    example, answer = torch.eye(2)[dist.get_rank()], 3.0 + dist.get_rank()
    for _ in range(50):
        optimizer.zero_grad()
        (model(example) - answer).square().backward()
        optimizer.step()
    print("learnt", [round(each) for each in model.module.weight[0].tolist()])
    time.sleep(5)


client = TrainerClient(KubernetesBackendConfig(namespace=sys.argv[1]))
print("runtimes", sorted(each.name for each in client.list_runtimes()))
# The SDK saves the function in the working folder, which the test node's image lets only root write to.
pod = options.PodTemplatePatch(spec=options.PodSpecPatch(security_context={"runAsUser": 0}))
node = options.ReplicatedJobPatch("node", options.JobTemplatePatch(spec=options.JobSpecPatch(pod)))
job_set = options.JobSetTemplatePatch(spec=options.JobSetSpecPatch([node]))
as_root = options.RuntimePatch(options.TrainingRuntimeSpecPatch(job_set))
name = client.train(trainer=CustomTrainer(func=train, num_nodes=2), options=[as_root])
for status in ("Running", "Complete"):
    seen = client.wait_for_job_status(name, {status}, polling_interval=1)
    print(seen.status, sorted(step.name for step in seen.steps))
print("logs", [line for line in client.get_job_logs(name, step="node-1") if "learnt" in line])
print("events", {each.reason for each in client.get_job_events(name)} >= {"Started", "SuccessfulCreatePod"})
client.delete_job(name)
print("left", client.list_jobs())
"""


@pytest.mark.slow
@pytest.mark.usefixtures("pytorch_image")
def test_kubeflows_sdk_trains_a_function_on_two_nodes(project, trainer_python, tmp_path):
    # The SDK reads the function's source.
    (program := tmp_path / "program.py").write_text(PROGRAM)
    said = run(trainer_python, program, project.namespace, env=project.cluster.env, timeout=PATIENCE).stdout
    runtimes, *rest = said.splitlines()
    assert all(
        name in runtimes for name in ("torch-distributed", "deepspeed-distributed", "torchtune-qwen2.5-1.5b")
    )
    assert rest == [
        "Running ['node-0', 'node-1']",
        "Complete ['node-0', 'node-1']",
        "logs ['learnt [3, 4]']",
        "events True",
        "left []",
    ]


@pytest.mark.slow
def test_kubeflows_sdk_starts_without_a_warning_for_a_user_with_no_role(project, trainer_python, tmp_path):
    kubeconfig = json.loads(
        project.kubectl("config", "view", "--raw", "--flatten", "--minify", "-o=json").stdout
    )
    kubeconfig["users"][0]["user"] = {"token": project.kubectl("create", "token", "default").stdout.strip()}
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    env = project.cluster.env | {"KUBECONFIG": str(tmp_path / "config")}
    program = "from kubeflow.trainer import TrainerClient; TrainerClient()"
    wait = ("wait", "--for=create", "configmap/kubeflow-trainer-public", "--timeout=60s")
    project.cluster.kubectl(*wait, "-n", "kubeflow-system")

    assert run(trainer_python, "-c", program, env=env).stderr == ""
    elsewhere = run(trainer_python, "-c", program, env=env | {"KUBEFLOW_SYSTEM_NAMESPACE": "other"})
    assert "version info is not available" in elsewhere.stderr
