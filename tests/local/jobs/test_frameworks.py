"""The examples, with the real frameworks."""

import re

import pytest

from tests import examples


@pytest.mark.parametrize(
    ("example", "peer"),
    [("pytorch-elastic", "worker-1"), ("tensorflow-iris", "worker-1")],
)
def test_an_example_trains(folder, example, peer):
    result = folder.slipway("run", *examples.arguments(example))
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"-{peer}] " in result.stdout
    assert float(re.findall(r"held-out accuracy: ([\d.]+)", result.stdout)[-1]) > 0.85
