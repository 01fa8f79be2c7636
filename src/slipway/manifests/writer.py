"""Writes YAML that kubectl reads back as the same values."""

from collections.abc import Iterable
from typing import Any

import yaml

from slipway.kube.objects import Json
from slipway.manifests import scalars


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = ""
    if "\n" in text:
        style = "|"
    elif not isinstance(scalars.resolve(text), str):
        # PyYAML would leave `1e-3` and `y` bare, which kubectl takes for a number and a boolean.
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def dump_yaml(objects: Iterable[Json]) -> str:
    return str(yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=2**16))
