"""The grammar and the typed options are written apart, and must agree."""

from dataclasses import fields

import pytest

from slipway.cli.arguments import build_parser
from slipway.cli.main import command_for

COMMANDS = [
    *("wait x", "stop x", "resume x", "delete x", "exec x -- y", "cp x:y z", "prune"),
    *("completion zsh", "schema", "metrics x y"),
    *(f"{name} x" for name in ("run", "serve", "check", "render", "convert", "chat", "logs", "why")),
    *("list", "ui", "operator", "install", "uninstall", "manifests"),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_reaches_its_command(command):
    arguments = build_parser().parse_args(command.split())
    _, options = command_for(arguments)
    assert {field.name for field in fields(options)} == vars(arguments).keys() - {"handler"}


def test_an_ignored_flag_is_noted_with_or_without_a_value():
    arguments = build_parser().parse_args(["operator", "--zap-devel", "--kube-api-qps=5"])
    assert command_for(arguments)[1].ignored_flags == ["--zap-devel", "--kube-api-qps"]
