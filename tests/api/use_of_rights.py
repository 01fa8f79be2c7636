"""A pytest plugin that checks the operator's role against what the api tier made the operator ask for.

Each test's report carries the rights that its operators used. The check runs when all reports are in, so
neither the order of the tests nor the worker that ran them matters. It is reported as one more test.
"""

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from slipway.registry.components import COMPONENTS

# An API group, a resource and a verb.
Right = tuple[str, str, str]

_API_TIER = Path(__file__).parent
_FILE = "tests/api/use_of_rights.py"
_NAME = "the_operator_holds_no_right_that_it_does_not_use"
_USED = pytest.StashKey[set[Right]]()
_WRITE_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+(?:/namespaces/[^/]+)?/(?P<plural>[^/]+)(?P<name>/[^/]+)?(?P<part>/.+)?"
)


def granted_rights() -> set[Right]:
    return {
        (group, resource, verb)
        for component in COMPONENTS.values()
        for rule in (*component.rules, *component.cluster_rules, *component.home_rules)
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def unused_rights(used: set[Right]) -> set[Right]:
    # The server asks for `finalizers` on our behalf, whenever a child names its owner.
    return {right for right in granted_rights() - used if not right[1].endswith("/finalizers")}


def rights_behind(request: dict) -> Iterator[Right]:
    """The rights that were needed for one request in an operator's log."""
    url = urlsplit(request["url"])
    path = _PATH.fullmatch(url.path)
    group = path["group"] or ""
    resource = path["plural"] + (path["part"] or "")
    if request["method"] in _WRITE_VERBS:
        verb = _WRITE_VERBS[request["method"]]
    elif "watch" in parse_qs(url.query):
        verb = "watch"
    elif path["name"]:
        verb = "get"
    else:
        verb = "list"
    yield group, resource, verb
    # An apply that makes its object needs both.
    if request["method"] == "PATCH" and request["code"] == 201:
        yield group, resource, "create"


def note_requests(test: pytest.Item, operator_log: list[dict]) -> None:
    used = test.stash.setdefault(_USED, set())
    for entry in operator_log:
        if entry["message"] == "request":
            used.update(rights_behind(entry))


class UseOfRights:
    """Collects the rights that the tests report, and fails a whole run that left one of them unused."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._used: set[Right] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        report.rights_used = sorted(item.stash.get(_USED, ()))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._used.update(tuple(right) for right in getattr(report, "rights_used", ()))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        is_worker = hasattr(self._config, "workerinput")
        # A test that failed may have stopped before it used a right.
        if self._used and not is_worker and not session.testsfailed and self._chose_the_whole_tier():
            session.testscollected += 1
            self._report(unused_rights(self._used))
        return result

    def _chose_the_whole_tier(self) -> bool:
        options = self._config.option
        if options.keyword or options.deselect or options.lf or options.ignore_glob:
            return False
        if options.markexpr not in ("", "not slow", "slow or not slow"):
            return False
        ignored = options.ignore or []
        if any(Path(path).resolve().is_relative_to(_API_TIER) for path in ignored):
            return False
        return any(_API_TIER.is_relative_to(Path(chosen).resolve()) for chosen in self._config.args)

    def _report(self, unused: set[Right]) -> None:
        failure = None
        if unused:
            failure = f"No test made the operator use these rights: {sorted(unused)}"
        for when, problem in (("setup", None), ("call", failure), ("teardown", None)):
            report = pytest.TestReport(
                nodeid=f"{_FILE}::{_NAME}",
                location=(_FILE, None, _NAME),
                keywords={},
                outcome="failed" if problem else "passed",
                longrepr=problem,
                when=when,
            )
            self._config.hook.pytest_runtest_logreport(report=report)
