"""`slipway schema`: a JSON Schema of the manifests, for editors."""

from slipway.cli.console import show_json
from slipway.cli.options import CommandOptions
from slipway.registry.json_schema import json_schema


def schema(options: CommandOptions) -> int:
    show_json(json_schema())
    return 0
