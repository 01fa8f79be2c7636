"""Small jobs whose replicas are shell scripts."""

import json

UNTIL_TOLD = "until [ -e /tmp/finish ]; do sleep 0.1; done"


def shell_job(name: str, image: str, *, master: str, worker: str) -> str:
    def role(script: str) -> dict[str, object]:
        container = {"name": "pytorch", "image": image, "command": ["sh", "-c", script]}
        pod = {"containers": [container], "terminationGracePeriodSeconds": 1}
        return {"replicas": 1, "restartPolicy": "Never", "template": {"spec": pod}}

    return json.dumps(
        {
            "apiVersion": "kubeflow.org/v1",
            "kind": "PyTorchJob",
            "metadata": {"name": name},
            "spec": {"pytorchReplicaSpecs": {"Master": role(master), "Worker": role(worker)}},
        }
    )
