import pytest

from slipway.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Saves `content` as job.yaml, runs a command on it, and returns the exit code and both streams."""
    monkeypatch.chdir(tmp_path)

    def run(content, command="check", *flags):
        (tmp_path / "job.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main([command, "job.yaml", *flags])
        return code, *capsys.readouterr()

    return run
