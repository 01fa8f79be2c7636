"""A service that cannot start on this machine is refused at once, with what would let it."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.services import container, model, service
from tests.harness.waiting import eventually

ONLY_SLIPWAY = f"{Path(sys.executable).parent}:{os.defpath}"


@pytest.mark.parametrize(
    ("predictor", "said"),
    [
        (
            model("sklearn"),
            "no server for sklearn models is installed on this machine; run `pip install mlse",
        ),
        (
            model("vLLM", runtime="kserve-vllm"),
            "run `pip install vllm`, or use --runtime slipway-transformers",
        ),
    ],
)
def test_a_missing_server_is_named_with_how_to_install_it(folder, predictor, said):
    manifest = service("model", predictor=predictor)
    result = folder.run(manifest, env=os.environ | {"PATH": ONLY_SLIPWAY})
    assert (result.returncode, said in result.stderr) == (2, True), result.stderr


def test_mlserver_does_not_count_without_the_plug_in_for_the_format(folder, mlserver_programs):
    env = os.environ | {"PATH": f"{ONLY_SLIPWAY}:{mlserver_programs}"}
    result = folder.run(service("model", predictor=model("xgboost")), env=env)
    assert (result.returncode, "pip install mlserver mlserver-xgboost" in result.stderr) == (2, True)


def test_a_port_that_is_taken_is_refused(folder):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        annotations = {"slipway.dev/local-port": str(port)}
        result = folder.run(
            service("model", predictor={"containers": [container()]}, annotations=annotations)
        )
    assert result.returncode == 2
    assert f"cannot listen on port {port}: address already in use" in result.stderr


def test_a_server_whose_python_has_gone_is_reported_while_another_service_goes_on(folder):
    program = folder.path / "server"
    program.write_text("#!/removed/bin/python\n")
    program.chmod(0o755)
    stale = service("stale", predictor={"containers": [container() | {"command": ["./server"]}]})
    other = service("other", predictor={"containers": [container("exec sleep 600")]})
    output = folder.path / "output"
    (folder.path / "both.yaml").write_text("\n---\n".join(map(json.dumps, [stale, other])))

    with output.open("w") as file:
        command = ["slipway", "run", "both.yaml"]
        folder.started.append(subprocess.Popen(command, cwd=folder.path, stdout=file, stderr=file))
    eventually(lambda: "InferenceService stale Failed" in output.read_text(), 120)
    assert "./server exists, but not its interpreter" in output.read_text()
