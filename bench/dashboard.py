"""The dashboard under weight: its first page with 2,000 jobs, and a log of 100 MB in a real browser.

The jobs are on a real API server, with the status that the operator gave them. The log is followed while a
pod on a real node writes it, and opened and downloaded when a local run has written it. The pod needs Linux
and root, as the e2e tests do. Memory is the kernel's figure for the server's process.
"""

import argparse
import json
import os
import re
import ssl
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import expect

from tests.api.operator import OperatorProcess
from tests.builders import job, role
from tests.e2e.jobs import UNTIL_TOLD
from tests.e2e.project import Project
from tests.harness import downloads, isolation
from tests.harness.commands import run
from tests.harness.control_plane import ControlPlane
from tests.harness.dashboard import Dashboard, chromium, tab
from tests.harness.installation import install_operator, wait_for_definitions
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

GOAL_MS = 300
GOAL_MIB = 50
JOBS = "/apis/kubeflow.org/v1/namespaces/default/pytorchjobs"
# A million lines of 100 bytes.
FLOOD = "seq -f 'step %07.0f " + "x" * 86 + "' 1000000; echo the end"
# A timer that should fire every 10 ms is late by as long as the page cannot answer its user.
STALL_METER = """
window.longestStall = 0;
let last = performance.now();
setInterval(() => {
  const now = performance.now();
  window.longestStall = Math.max(window.longestStall, now - last);
  last = now;
}, 10);
"""


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def mib(dashboard: Dashboard, field: str) -> float:
    status = Path(f"/proc/{dashboard.process.pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s+(\d+) kB$", status, re.MULTILINE)[0]) / 1024


def verdict(figure: float, goal: int) -> str:
    return f"goal {goal} {'met' if figure <= goal else 'MISSED'}"


def ask_server(plane: ControlPlane, path: str, body: object = None) -> bytes:
    headers = {"Authorization": f"Bearer {plane.token}", "Content-Type": "application/json"}
    request = urllib.request.Request(plane.url + path, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=plane.ca_file)) as answer:
        return answer.read()


def add_jobs(plane: ControlPlane, count: int) -> None:
    plane.kubectl("apply", "-f", "-", input=run("slipway", "manifests", "--crds").stdout)
    wait_for_definitions(plane)
    container = {
        "command": ["torchrun", "train.py", "--epochs=10"],
        "env": [{"name": f"SETTING_{number}", "value": "some value"} for number in range(8)],
        "resources": {"limits": {"cpu": "8", "memory": "32Gi", "nvidia.com/gpu": 1}},
    }
    # Suspended, since 8,000 pods that no node can run would only slow the set-up.
    roles = {"Master": role(**container), "Worker": role(3, **container)}
    for number in range(count):
        ask_server(plane, JOBS, job(name=f"job-{number}", run_policy={"suspend": True}, **roles))
    operator = OperatorProcess(plane.kubeconfig, plane.folder / "operator.json")
    try:
        eventually(lambda: ask_server(plane, JOBS).count(b"PyTorchJobSuspended") == count, 300, interval=3)
    finally:
        operator.kill()


def jobs_page(browser: Any, count: int, rounds: int) -> None:
    with ControlPlane() as plane, tab(browser) as page:
        add_jobs(plane, count)
        with Dashboard(env=plane.env) as dashboard:
            holder = dashboard.holder()
            first = milliseconds(lambda: holder.get("/"))
            page.goto(dashboard.link)
            expect(page.locator("#state-Suspended b")).to_have_text(str(count))
            times: dict[str, list[float]] = {
                "the bare list": [],
                "the server's answer": [],
                "loaded in Chromium": [],
            }
            for _ in range(rounds):
                times["the bare list"].append(milliseconds(lambda: ask_server(plane, JOBS)))
                times["the server's answer"].append(milliseconds(lambda: holder.get("/")))
                page.goto(dashboard.url)
                times["loaded in Chromium"].append(
                    page.evaluate("performance.getEntriesByType('navigation')[0].duration")
                )
            resident = mib(dashboard, "VmRSS")
    bare = statistics.median(times["the bare list"])
    print(f"The jobs page with {count} jobs, in {rounds} rounds; the server holds {resident:.0f} MiB")
    print(
        f"  the first answer, which starts the watches: {first:.0f} ms, {first / bare:.2f} of the bare list"
    )
    for name, each in times.items():
        median = statistics.median(each)
        goal = "" if name == "the bare list" else f", {median / bare:.2f} of it; {verdict(median, GOAL_MS)}"
        print(f"  {name}: median {median:.0f} ms, worst {max(each):.0f}{goal}")


def read_log(
    browser: Any, dashboard: Dashboard, title: str, start: Callable[[], object] | None = None
) -> None:
    """With `start`, the log is written while the page is open."""
    with tab(browser) as page:
        page.add_init_script(STALL_METER)
        page.goto(dashboard.link)
        before = mib(dashboard, "VmRSS")
        page.get_by_role("link", name="flood", exact=True).click()
        last = page.locator(".log div:last-child p:last-child")
        if start:
            expect(last).to_contain_text("the beginning", timeout=120_000)
            start()
        seconds = milliseconds(lambda: expect(last).to_contain_text("the end", timeout=600_000)) / 1000
        stall = page.evaluate("window.longestStall")
        lines = page.locator(".log p").count()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        size = download.value.path().stat().st_size
    growth = mib(dashboard, "VmHWM") - before
    print(f"{title}: its last line shows after {seconds:.1f} s, and the download has {size / 1e6:.0f} MB")
    print(f"  the page holds {lines} lines, and its longest stall is {stall:.0f} ms")
    print(f"  the server's peak is {growth:.1f} MiB above its {before:.0f} MiB; {verdict(growth, GOAL_MIB)}")


def local_log(browser: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        manifest = json.dumps(job(name="flood", Master=role(script=FLOOD))).encode()
        subprocess.run(
            ["slipway", "run", "-"], input=manifest, cwd=folder, stdout=subprocess.DEVNULL, check=True
        )
        with Dashboard("--local", cwd=folder) as dashboard:
            read_log(browser, dashboard, "A finished local run of 100 MB")


def pod_log() -> None:
    with NodeCluster() as cluster, chromium() as browser:
        image = cluster.import_operator_image()
        project = Project(cluster, "default")
        install_operator(cluster, image)
        script = f"echo the beginning; {UNTIL_TOLD}; {FLOOD}; sleep 600"
        project.apply(job(name="flood", Master=role(script=script, image=image)))
        with Dashboard(env=cluster.env) as dashboard:
            read_log(
                browser,
                dashboard,
                "A pod that writes 100 MB",
                lambda: project.tell_to_finish("flood-master-0"),
            )


def main() -> None:
    parts = ["jobs", "local-log", "pod-log"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    chosen = options.only or parts
    isolation.isolate_environment()
    isolation.can_isolate_network()
    downloads.chromium_program()
    downloads.control_plane_programs()
    if "pod-log" in chosen:
        NodeCluster.download_images()
    isolation.isolate_network()
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}")
    with chromium() as browser:
        if "jobs" in chosen:
            jobs_page(browser, options.jobs, options.rounds)
        if "local-log" in chosen:
            local_log(browser)
    if "pod-log" in chosen:
        pod_log()
    print(f"The load is now {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
