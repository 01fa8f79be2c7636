"""The model server's image in a pod of its own, under the tightest settings that clusters impose."""

import json
import secrets

from tests.harness.waiting import eventually

# A network this small answers at once, and is made in the pod, so that any cluster can run the test.
MAKE_MODEL = """
import tokenizers, transformers
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("/mnt/models")
config = transformers.LlamaConfig(vocab_size=2, hidden_size=64, num_hidden_layers=1, eos_token_id=None)
transformers.LlamaForCausalLM(config).save_pretrained("/mnt/models")
"""

ASK = """
import urllib.request
print(urllib.request.urlopen("http://127.0.0.1:8080/v1/completions", b'{"prompt": "a"}').read().decode())
"""


def test_it_serves_as_a_nameless_user_on_a_read_only_root(node_cluster, transformers_image):
    name = f"model-server-{secrets.token_hex(3)}"
    shared = {
        "image": transformers_image,
        "securityContext": {"runAsUser": 1000770000, "readOnlyRootFilesystem": True},
        "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "1500m"}},
        "volumeMounts": [
            {"name": "models", "mountPath": "/mnt/models"},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
    probe = {"httpGet": {"path": "/health", "port": 8080}, "periodSeconds": 1}
    spec = {
        "restartPolicy": "Never",
        "initContainers": [shared | {"name": "make", "command": ["python", "-c", MAKE_MODEL]}],
        "containers": [shared | {"name": "server", "readinessProbe": probe}],
        "volumes": [{"name": "models", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

    def settled() -> bool:
        status = node_cluster.get("pod", name)["status"]
        return status["phase"] == "Failed" or any(one["ready"] for one in status.get("containerStatuses", []))

    node_cluster.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")
    node_cluster.kubectl("create", "-f", "-", input=json.dumps(pod))
    try:
        eventually(settled, timeout=420, interval=1)
        logs = node_cluster.kubectl("logs", name, "--all-containers", check=False).stdout
        assert "threads: 1\n" in logs
        answer = json.loads(node_cluster.kubectl("exec", name, "--", "python", "-c", ASK).stdout)
        assert answer["usage"]["completion_tokens"] == 16
    finally:
        node_cluster.kubectl("delete", "pod", name, "--wait=false")
