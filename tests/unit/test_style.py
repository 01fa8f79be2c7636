"""The rules of docs/development.md that ruff has no check for."""

import ast
from collections import Counter
from pathlib import Path

import pytest

import slipway

SOURCE = Path(slipway.__file__).parent


@pytest.fixture(scope="module")
def nodes():
    return [
        (path.relative_to(SOURCE), node)
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]


def is_public_class(node):
    return isinstance(node, ast.ClassDef) and not node.name.startswith("_")


def lacks_a_docstring(node):
    return is_public_class(node) and not ast.get_docstring(node)


def nests_conditional_expressions(node):
    return isinstance(node, ast.IfExp) and sum(isinstance(part, ast.IfExp) for part in ast.walk(node)) > 1


def loops_over_a_conditional_expression(node):
    return isinstance(node, ast.For) and isinstance(node.iter, ast.IfExp)


def ends_a_loop_at_its_first_item(node):
    return isinstance(node, ast.For) and isinstance(node.body[0], ast.Raise | ast.Return)


def assigns_a_tuple_to_a_tuple(node):
    if not isinstance(node, ast.Assign):
        return False
    return isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)


def chains_equality(node):
    if not isinstance(node, ast.Compare) or len(node.ops) == 1:
        return False
    return any(isinstance(operator, ast.Eq | ast.NotEq) for operator in node.ops)


EXAMPLES = {
    lacks_a_docstring: "class Plan: pass",
    nests_conditional_expressions: "a if b else c if d else e",
    loops_over_a_conditional_expression: "for a in b if c else (): pass",
    ends_a_loop_at_its_first_item: "for a in b: raise a",
    assigns_a_tuple_to_a_tuple: "a, b = c, d",
    chains_equality: "a == b != c",
}


@pytest.mark.parametrize("breaks_rule", EXAMPLES, ids=lambda rule: rule.__name__)
def test_no_source(breaks_rule, nodes):
    assert any(map(breaks_rule, ast.walk(ast.parse(EXAMPLES[breaks_rule]))))
    assert [f"{path}:{node.lineno}" for path, node in nodes if breaks_rule(node)] == []


def test_no_two_classes_share_a_name(nodes):
    names = Counter(node.name for _, node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
