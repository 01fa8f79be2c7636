"""Services that KServe made, with its own configuration in place, taken over by the real command."""

import json
import re
import shlex
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.project import Project
from tests.harness.installation import slipway, wait_for_operator
from tests.harness.node_cluster import NodeCluster
from tests.harness.packagers import parse
from tests.harness.services import container, file_runtime, model, service
from tests.harness.upstream_kserve import KServe
from tests.harness.waiting import eventually
from tests.peers.installed import install, slipway_operator
from tests.peers.mirror import Mirror
from tests.peers.serving_stories import INFERENCE_SERVICE, SERVED, WATCHED, create_runs, is_ready, start_all
from tests.peers.test_serving_comparison import add_runtimes, serving_files
from tests.peers.test_take_over import assert_we_have_every_field

CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "weights"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def follow_advice(plane, kserve, refusal):
    """Stops the controller as the refusal says, and returns the flags that it asks for."""
    assert refusal.returncode == 2
    (command,) = re.findall(r"stop it with `kubectl (.*)`", refusal.stderr)
    plane.kubectl(*shlex.split(command))
    kserve.stop()
    return re.search(r"`extraArgs: \[(.*?)\]` in a file", refusal.stderr)[1].split(", ")


def addresses(snapshot):
    """What callers rely on: each Service's address, each routed host, and the URLs in status."""
    found = set()
    for (kind, name), each in snapshot.items():
        if kind == "Service":
            found.add((name, each["spec"]["clusterIP"]))
        elif kind == "Ingress":
            found.update(rule["host"] for rule in each["spec"]["rules"])
        elif kind == INFERENCE_SERVICE.kind and is_ready(each):
            found.add((name, each["status"]["url"]))
    return found


def test_every_service_of_the_corpus_keeps_its_addresses(spare_plane):
    files = serving_files()
    with KServe(spare_plane) as kserve, Mirror(spare_plane, WATCHED) as mirror:
        kserve.add_cluster_resources()
        add_runtimes(spare_plane, [])
        runs = create_runs(mirror, files)
        start_all(mirror, runs)
        before = {run.namespace: addresses(mirror.objects_in(run.namespace)) for run in runs}
        flags = follow_advice(spare_plane, kserve, install(spare_plane, "--take-over", check=False))
    install(spare_plane, "--take-over", extraArgs=flags)
    assert spare_plane.get("mutatingwebhookconfigurations,validatingwebhookconfigurations")["items"] == []

    with slipway_operator(spare_plane), Mirror(spare_plane, WATCHED) as mirror:
        for run in runs:
            run.mirror = mirror
        start_all(mirror, runs)
        for namespace, expected in before.items():
            snapshot = mirror.objects_in(namespace)
            assert expected <= addresses(snapshot), namespace
            for (kind, name), each in snapshot.items():
                if kind in SERVED:
                    assert "slipway" in each["status"], (namespace, name)
                    assert is_ready(each), each["status"]


def ask_until(done, url):
    answers = []
    while not done.wait(0.05):
        try:
            with urllib.request.urlopen(url, timeout=20) as answer:
                answers.append(answer.read().decode())
        except OSError as error:
            answers.append(repr(error))
    return answers


def test_a_model_answers_throughout(tmp_path):
    (tmp_path / "model.txt").write_text("weights")
    tmp_path.chmod(0o755)
    volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "weights"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": str(tmp_path)},
        },
    }
    NodeCluster.download_images()
    with NodeCluster() as node, KServe(node) as kserve:
        kserve.add_cluster_resources()
        image = node.import_operator_image()
        project = Project(node, "default")
        # The file server is its container's first process, and so ignores SIGTERM.
        brisk = {"terminationGracePeriodSeconds": 5}
        from_claim = model("files", storageUri="pvc://weights/") | brisk
        custom = {"containers": [container(image=image, STORAGE_URI="pvc://weights/")], **brisk}
        services = {"from-claim": from_claim, "custom": custom}
        manifests = [service(name, predictor=predictor) for name, predictor in services.items()]
        project.apply(volume, CLAIM, file_runtime(image), *manifests)
        for name in services:
            project.readiness(name, "True")
            assert project.fetch(f"{name}-predictor", "/model.txt") == "weights"

        def pods():
            return {each["metadata"]["uid"] for each in node.get("pods", "-n", "default")["items"]}

        kserves_pods = pods()
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            urls = [f"{project.url(f'{name}-predictor')}/model.txt" for name in services]
            callers = [pool.submit(ask_until, done, url) for url in urls]
            try:
                command = ("install", "--take-over", f"--image={image}")
                flags = follow_advice(node, kserve, slipway(node, *command, check=False))
                (tmp_path / "values.json").write_text(json.dumps({"extraArgs": flags}))
                slipway(node, *command, "--values", tmp_path / "values.json")
                wait_for_operator(node)
                eventually(lambda: not pods() & kserves_pods, 240, what="KServe's pods to be replaced")
                for name in services:
                    project.readiness(name, "True")
            finally:
                done.set()
        for caller in callers:
            print(f"{len(caller.result())} requests")
            assert set(caller.result()) == {"weights"}


def test_our_definitions_have_every_field_of_theirs(spare_plane):
    folder = KServe(spare_plane).source / "config/crd/full"
    crds = parse(spare_plane.kubectl("kustomize", folder).stdout)
    # Only ModelMesh and the multi-model agent read it.
    crds = [each for each in crds if each["spec"]["names"]["kind"] != "TrainedModel"]
    assert_we_have_every_field(crds)
