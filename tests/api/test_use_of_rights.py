"""Runs last, by its name: checks the operator's role against what the other tests made it ask for."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest

from slipway.registry.components import COMPONENTS

USERS = (
    "jobs",
    "faults",
    "hand_edits",
    "mpi",
    "pod_groups",
    "trainjobs",
    "services",
    "strict_namespaces",
    "platform",
)
VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+(?:/namespaces/[^/]+)?/(?P<plural>[^/]+)(?P<name>/[^/]+)?(?P<part>/.+)?"
)


def rights_behind(request):
    url = urlsplit(request["url"])
    match, query = PATH.fullmatch(url.path), parse_qs(url.query)
    group, resource = match["group"] or "", match["plural"] + (match["part"] or "")
    yield (
        group,
        resource,
        VERBS.get(request["method"]) or ("watch" if "watch" in query else "get" if match["name"] else "list"),
    )
    # An apply that makes its object needs both.
    if request["method"] == "PATCH" and request["code"] == 201:
        yield group, resource, "create"


def test_the_operator_holds_no_wildcard_and_no_right_that_it_does_not_use(request, requests_made):
    rules = [
        rule for each in COMPONENTS.values() for rule in (*each.rules, *each.cluster_rules, *each.home_rules)
    ]
    granted = {
        (group, name, verb)
        for rule in rules
        for group in rule["apiGroups"]
        for name in rule["resources"]
        for verb in rule["verbs"]
    }
    assert not any("*" in word for right in granted for word in right)
    modules = {item.path.name for item in request.session.items}
    if not {f"test_{each}.py" for each in USERS} <= modules or request.config.option.keyword:
        pytest.skip("it needs the whole api tier to have run")
    # The server asks for `finalizers` on our behalf, whenever a child names its owner.
    unused = granted - {right for each in requests_made for right in rights_behind(each)}
    assert {right for right in unused if not right[1].endswith("/finalizers")} == set()
