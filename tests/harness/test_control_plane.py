"""The harness's own promises, on which the api tier's conclusions rest."""

import signal
import subprocess
import sys
from pathlib import Path

from tests.harness import CHECKOUT
from tests.harness.cluster import Cluster
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import eventually

OWNER = """
import time
from tests.harness.daemons import Daemons

with Daemons() as daemons:
    print(daemons.start("sleeper", "sleep", 600), daemons.folder, flush=True)
    time.sleep(600)
"""


def test_objects_survive_a_restart_and_history_does_not_survive_compaction(control_plane: ControlPlane):
    control_plane.kubectl("create", "configmap", "harness")
    old = control_plane.get("configmap/harness")["metadata"]["resourceVersion"]
    control_plane.kubectl("label", "configmap/harness", "changed=yes")

    control_plane.stop_apiserver()
    try:
        assert control_plane.kubectl("get", "--raw=/readyz", check=False).returncode != 0
        control_plane.compact()
    finally:
        control_plane.start_apiserver()

    assert control_plane.get("configmap/harness")["metadata"]["labels"] == {"changed": "yes"}
    past = f"--raw=/api/v1/configmaps?resourceVersion={old}&resourceVersionMatch=Exact"
    assert "too old" in control_plane.kubectl("get", past, check=False).stderr


def test_a_service_account_has_a_token_and_no_rights(control_plane: ControlPlane):
    token = control_plane.kubectl("create", "token", "default").stdout
    refusal = control_plane.kubectl("get", "pods", f"--token={token}", check=False).stderr
    assert 'User "system:serviceaccount:default:default" cannot list' in refusal


def test_a_direct_read_gives_what_kubectl_does(control_plane: ControlPlane, monkeypatch):
    control_plane.kubectl("create", "serviceaccount", "direct", "-n", "kube-public")
    reads = [("sa/direct", "-n", "kube-public"), ("namespace/default",), ("clusterrole/cluster-admin",)]
    expected = [Cluster.get(control_plane, *arguments) for arguments in reads]
    roles = Cluster.get(control_plane, "roles", "-n", "kube-public")["items"]

    monkeypatch.delattr(Cluster, "kubectl")
    assert [control_plane.get(*arguments) for arguments in reads] == expected
    assert control_plane.get("roles", "-n", "kube-public")["items"] == roles


def test_daemons_and_their_folder_go_when_their_owner_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], cwd=CHECKOUT, stdout=subprocess.PIPE, text=True
    ) as owner:
        pid, folder = owner.stdout.readline().split()
        assert is_running(pid)
        owner.send_signal(signal.SIGKILL)
    eventually(lambda: not is_running(pid) and not Path(folder).exists())


def is_running(pid: str) -> bool:
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] not in {"", "Z"}
