import pytest

from slipway.runtime import LoadError
from slipway.runtime.environment import cpu_limit, is_folder

V1 = "cpu,cpuacct/cpu.cfs_"

LIMITS = {
    "version 2": ("0::/", {"cpu.max": "150000 100000"}, 1.5),
    "version 2, no limit": ("0::/", {"cpu.max": "max 100000"}, None),
    "a tighter parent": ("0::/pod/box", {"pod/cpu.max": "5 10", "pod/box/cpu.max": "20 10"}, 0.5),
    "version 1": ("1:cpu,cpuacct:/host/path", {f"{V1}quota_us": "20", f"{V1}period_us": "10"}, 2),
    "version 1, no limit": ("1:cpu,cpuacct:/", {f"{V1}quota_us": "-1", f"{V1}period_us": "10"}, None),
}


@pytest.mark.parametrize(("membership", "files", "expected"), LIMITS.values(), ids=LIMITS)
def test_the_cpu_limit_comes_from_the_control_group(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_limit(tmp_path) == expected


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert cpu_limit(tmp_path) is None


def test_a_missing_path_is_not_looked_up_on_the_hub(tmp_path):
    assert not is_folder("openai-community/gpt2")
    with pytest.raises(LoadError, match="neither a folder nor a name"):
        is_folder(str(tmp_path / "missing"))


def test_a_folder_one_level_too_high_shows_what_it_holds(tmp_path):
    (tmp_path / "gpt2").mkdir()
    with pytest.raises(LoadError, match=r"no config\.json; it holds gpt2"):
        is_folder(str(tmp_path))
