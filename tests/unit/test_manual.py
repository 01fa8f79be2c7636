"""The manual's manifests are valid, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

from slipway.cli.arguments import build_parser
from tests import tutorial
from tests.harness import CHECKOUT
from tests.harness.commands import run

PAGES = [
    CHECKOUT / "README.md",
    CHECKOUT / "CHANGELOG.md",
    CHECKOUT / "examples/README.md",
    *sorted((CHECKOUT / "docs").glob("*.md")),
]

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def name_of(page: Path) -> str:
    return str(page.relative_to(CHECKOUT))


def prose(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text())


def whole_manifests(page: Path) -> list[str]:
    blocks = CODE_BLOCK.findall(page.read_text())
    return [text for language, text in blocks if language == "yaml" and re.search("^apiVersion:", text, re.M)]


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link: str, page: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    links = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page))
    relative = [link for link in links if "://" not in link]
    assert [link for link in relative if not resolves(link, page)] == []


def test_whole_manifests_pass_the_check(tmp_path):
    for page in PAGES:
        for number, manifest in enumerate(whole_manifests(page), start=1):
            (tmp_path / f"{page.stem}-{number}.yaml").write_text(manifest)

    problems = json.loads(run("slipway", "check", tmp_path, "--output=json", check=False).stdout)["problems"]

    assert [problem for problem in problems if problem["severity"] == "error"] == []


@pytest.mark.parametrize("name", ["jobs", "mpi", "trainjobs", "serving", "runtimes", "storage", "platform"])
def test_a_page_about_a_kind_opens_with_a_whole_manifest(name):
    page = CHECKOUT / f"docs/{name}.md"
    opening = page.read_text().partition(whole_manifests(page)[0])[0]
    assert opening.count("\n") < 12


def test_every_command_is_in_the_table():
    commands = re.findall(r"^    (\w+) ", build_parser().format_help(), re.M)
    table = (CHECKOUT / "docs/cli.md").read_text()
    assert "why" in commands
    assert [command for command in commands if not re.search(rf"^\|.*`{command}\b", table, re.M)] == []


def test_the_readmes_example_draws_no_warning(tmp_path):
    (tmp_path / "job.yaml").write_text(whole_manifests(CHECKOUT / "README.md")[0])
    assert json.loads(run("slipway", "check", tmp_path, "--output=json").stdout)["problems"] == []


def test_the_readme_links_to_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [name_of(page) for page in PAGES[1:] if f"]({name_of(page)})" not in readme] == []


@pytest.mark.parametrize(
    ("shown", "output", "expected"),
    [
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("a\n...\nd\n", "a\nd\n", True),
        ("after ...\n", "after 7s\n", True),
        ("after ...\n", "after 7s\nmore\n", False),
        ("a\nd\n", "a\nb\nd\n", False),
        ("", "a warning\n", False),
    ],
)
def test_the_tutorials_output_is_compared_whole_except_for_an_ellipsis(shown, output, expected):
    assert tutorial.matches(shown, output) is expected
