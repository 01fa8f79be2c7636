"""`slipway run -- COMMAND` and the overrides, as processes of this machine."""

import importlib.util
import json
import os
import re
import sys

import pytest

from tests.builders import role, smallest
from tests.harness.wheels import write_wheel

SHOW = "import json, os, sys; print(json.dumps([os.getcwd(), os.environ.get('A'), *sys.argv[1:]]))"


def said(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return sorted(re.findall(r"^\[[^]]+\] (.*)", result.stdout, re.M))


def test_each_argument_and_value_arrives_as_it_was_typed(folder):
    words = ["a b", "$(A)", "$$", "$$(A)", "'q' \"q\"", "", "--", "-n", "é\n"]
    (folder.path / ".env").write_bytes("\ufeffA=$(HOME) $$\r\n".encode())
    for flags in (["-e", "A=$(HOME) $$"], ["--env-file", ".env"]):
        (line,) = said(folder.slipway("run", *flags, "--", "python", "-c", SHOW, *words))
        assert json.loads(line) == [str(folder.path), "$(HOME) $$", *words]


def test_workdir_is_used_in_place_even_under_the_path_of_a_mount(folder, tmp_path):
    (folder.path / "sub").mkdir()
    (folder.path / "sub/show").write_text(f"#!{sys.executable}\n{SHOW}")
    (folder.path / "sub/show").chmod(0o755)
    volumes = {"volumes": [{"name": "v", "emptyDir": {}}]}
    only = role(pod=volumes, workingDir="/", volumeMounts=[{"name": "v", "mountPath": str(tmp_path)}])
    result = folder.run(smallest("JAXJob", only), flags=["--workdir", "sub", "--command", "./show"])
    assert json.loads(said(result)[0]) == [str(folder.path / "sub"), None]


def test_pip_adds_to_the_users_packages_and_changes_none(folder):
    source = "import msgspec, filelock\ndef main():\n    print('sees', msgspec.__name__, filelock.NEWER)\n"
    write_wheel(folder.path / "wheels", "greeter", source, requires="msgspec")
    write_wheel(folder.path / "wheels", "filelock", "NEWER = True", version="999")
    (folder.path / "r.txt").write_text("--no-index\n--find-links wheels\ngreeter\nfilelock==999\n")
    result = folder.slipway("run", "--pip", "r.txt", "--nodes", "2", "--", "greeter")
    assert said(result).count("sees msgspec True") == 2
    assert result.stdout.count("Successfully installed") == 1
    importlib.invalidate_caches()
    assert importlib.util.find_spec("greeter") is None
    assert os.path.exists(importlib.util.find_spec("filelock").origin)


GROUPS = {
    "plain python": (
        ["python"],
        "import torch.distributed as d; d.init_process_group('gloo')\n"
        "print('rank', d.get_rank(), d.get_world_size())",
    ),
    "accelerate": (
        ["python", "-m", "accelerate.commands.launch"],
        "import accelerate; s = accelerate.PartialState(cpu=True)\n"
        "print('rank', s.process_index, s.num_processes)",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "program"), GROUPS.values(), ids=GROUPS)
def test_two_nodes_form_one_group_without_torchrun(folder, accelerate_folder, launcher, program):
    (folder.path / "train.py").write_text(program)
    flags = ["--nodes", "2", "-e", f"PYTHONPATH={accelerate_folder}"]
    lines = said(folder.slipway("run", *flags, "--", *launcher, "train.py"))
    assert [line for line in lines if line.startswith("rank")] == ["rank 0 2", "rank 1 2"]
