"""A group of pods in containers, which find each other by the cluster's names."""

import pytest

from tests.llm_builders import llm_service, main
from tests.local.containers.desk import BUSYBOX, read_until


@pytest.mark.slow
def test_workers_find_their_leader_by_name_in_each_attempt(desk):
    def running(script):
        return main(image=BUSYBOX, command=["sh", "-c", script], securityContext={"runAsUser": 1000})

    leads = "echo $HEAD_SVC > /tmp/health; exec httpd -f -p 8000 -h /tmp"
    works = """
        until leader=`wget -q -O - http://$HEAD_SVC.default.svc.cluster.local:8000/health`; do sleep 0.2; done
        wget -q -O /dev/null http://$LWS_LEADER_ADDRESS:8000/health && echo $LWS_WORKER_INDEX found $leader
        until [ -e /tmp/end ]; do sleep 0.2; done
        exit 3
    """
    brisk = {"terminationGracePeriodSeconds": 1}
    manifest = llm_service(
        storageInitializer={"enabled": False},
        parallelism={"pipeline": 2},
        template=running(leads) | brisk,
        worker=running(works) | brisk,
    )
    run = desk.start(manifest)
    read_until(run, "Ready: chat", "1 found chat-kserve-head")

    desk.slipway("exec", "--local", "chat", "-r", "worker-1", "--", "touch", "/tmp/end")

    assert "because chat-kserve-worker-1 failed with exit code 3" in read_until(
        run, "1 found chat-kserve-r1-head"
    )
