import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A project's folder, on a machine whose user has no git settings."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home/.config"))
    (tmp_path / "My Project").mkdir()
    return (tmp_path / "My Project").resolve()
