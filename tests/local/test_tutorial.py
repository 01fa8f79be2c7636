"""The part of docs/tutorial.md that needs no cluster."""

from tests import tutorial


def test_the_commands_print_what_the_page_shows(tmp_path):
    tutorial.follow(tutorial.LOCAL_PART, tmp_path)
