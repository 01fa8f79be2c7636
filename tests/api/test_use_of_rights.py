"""The operator's role, and the plugin in use_of_rights.py that checks each right for a use."""

import shutil
import sys

import pytest

from tests.api import use_of_rights
from tests.harness.commands import run

PLUGIN = """
from use_of_rights import UseOfRights

def pytest_configure(config):
    config.pluginmanager.register(UseOfRights(config))
"""

# Between them, these tests ask for every right but the one that is left out.
TESTS = """
import pytest
from use_of_rights import granted_rights, note_requests

METHODS = {{"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}}

@pytest.mark.parametrize("right", sorted(granted_rights() - {{{left_out}}}))
def test_it(request, right):
    group, resource, verb = right
    plural, slash, part = resource.partition("/")
    url = f"/apis/{{group}}/v1/{{plural}}" if group else f"/api/v1/{{plural}}"
    url += {{"list": "", "watch": "?watch=1"}}.get(verb, f"/name{{slash}}{{part}}")
    entry = {{"message": "request", "method": METHODS.get(verb, "GET"), "url": url, "code": 200}}
    note_requests(request.node, [entry])
"""


def test_the_operator_holds_no_wildcard():
    assert not any("*" in word for right in use_of_rights.granted_rights() for word in right)


@pytest.mark.parametrize(("left_out", "exit_code"), [(None, 0), (("", "pods", "delete"), 1)])
def test_a_run_in_several_workers_fails_if_a_right_is_never_used(tmp_path, left_out, exit_code):
    shutil.copy(use_of_rights.__file__, tmp_path)
    (tmp_path / "conftest.py").write_text(PLUGIN)
    (tmp_path / "test_it.py").write_text(TESTS.format(left_out=left_out))

    result = run(sys.executable, "-m", "pytest", "--numprocesses=2", "-rA", cwd=tmp_path, check=False)

    assert result.returncode == exit_code, result.stdout
    assert "the_operator_holds_no_right_that_it_does_not_use" in result.stdout
    if left_out:
        assert f"these rights: [{left_out}]" in result.stdout
