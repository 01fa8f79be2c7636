"""The version is written in slipway/__init__.py. Whatever repeats it for readers must agree."""

import re

from slipway import __version__
from tests.harness import CHECKOUT

VERSIONED_NAME = re.compile(r"\bslipway(?::|-transformers:|_operator-|-)(\d+\.\d+\.\d+)")


def test_the_changelog_starts_with_this_version():
    headings = re.findall(r"^## (.*)", (CHECKOUT / "CHANGELOG.md").read_text(), re.M)
    released = [heading for heading in headings if heading != "Unreleased"]
    assert released[0] == __version__


def test_the_manual_and_the_examples_name_the_images_and_files_of_this_version():
    patterns = ("README.md", "docs/*.md", "examples/**/*.md", "examples/**/*.yaml")
    named = {
        (str(path.relative_to(CHECKOUT)), tag)
        for pattern in patterns
        for path in CHECKOUT.glob(pattern)
        for tag in VERSIONED_NAME.findall(path.read_text())
    }
    assert named
    assert {(path, tag) for path, tag in named if tag != __version__} == set()
