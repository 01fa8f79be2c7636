"""What of other people's text reaches a terminal."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.cli.console import Console, note, show_json, show_objects, show_table
from slipway.cli.escapes import output_line

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
ODD = "a\x1b]0;title\x07\x9b2J\x7f\r\x08\x85\u202eb\nc"

LINES = {
    "plain text": ("loss\t0.5 é 🙈 █▌", "loss\t0.5 é 🙈 █▌"),
    "colour and weight": ("\x1b[01;31mbad\x1b[m news", "\x1b[01;31mbad\x1b[0m news\x1b[0m"),
    "a colour that is never reset": ("\x1b[32mok", "\x1b[32mok\x1b[0m"),
    "a colour that is reset": ("\x1b[32mok\x1b[0m", "\x1b[32mok\x1b[0m"),
    "a palette's colour 8": ("\x1b[38;5;8mx", "\x1b[38;5;8mx\x1b[0m"),
    "red, green and blue": ("\x1b[48;2;8;5;7;1mx", "\x1b[48;2;8;5;7;1mx\x1b[0m"),
    "the same with colons": ("\x1b[38:2::8:5:7mx", "\x1b[38:2::8:5:7mx\x1b[0m"),
    "concealment": ("\x1b[8mx\x1b[008my\x1b[8:1mz", "xyz"),
    "concealment and blinking among colours": ("\x1b[1;8;5;31mx", "\x1b[1;31mx\x1b[0m"),
    "concealment behind a colour": ("\x1b[38;5;1;8mx", "\x1b[38;5;1mx\x1b[0m"),
    "a colour in an unknown mode": ("\x1b[38;1;8mx", "x"),
    "an underline's colour": ("\x1b[58;5;31mx", "x"),
    "a private sequence that ends like a colour": ("\x1b[>4;2mx", "x"),
    "a number with no end": (f"\x1b[{'1' * 5000}mx", "x"),
    "a title": ("a\x1b]0;title\x07b", "ab"),
    "the clipboard": ("a\x1b]52;c;aGk=\x1b\\b", "ab"),
    "a link": ("\x1b]8;;https://other.example\x1b\\docs\x1b]8;;\x1b\\", "docs"),
    "device and application strings": ("a\x1bP$q\x1b\\b\x1b_G\x1b\\c", "abc"),
    "clearing, moving and asking": ("\x1b[2J\x1b[H\x1b[3Aa\x1b[6n\x1b[?1049h", "a"),
    "short sequences": ("\x1bca\x1b(0b\x1b7\x0ec\x07\x00", "abc"),
    "eight-bit forms": ("a\x9b2Jb\x9d0;title\x9cc\x85", "abc"),
    "a string that the line's end cuts": ("a\x1b]0;tit", "a0;tit"),
    "a sequence that the line's end cuts": ("a\x1b[3", "a"),
    "a sequence hidden in another": ("\x1b\x1b[0K[2Ja", "[2Ja"),
    "reversed text": ("a\u202eb", "ab"),
    "a bar that returns": (" 10%|#  |\r100%|###|\r", "100%|###|"),
    "a bar that erases its line": ("step 9 of 10\x1b[2K\x1b[1Gdone", "done"),
    "a bar that ends in backspaces": ("3/9 [=>..]" + "\x08" * 10, "3/9 [=>..]"),
    "a spinner": ("building -\x08 \x08|\x08 \x08done", "building done"),
    "more backspaces than text": ("a" + "\x08" * 30 + "[other] b", "[other] b"),
}


@pytest.mark.parametrize(("written", "shown"), LINES.values(), ids=LINES)
def test_a_line_keeps_its_text_and_colours_only(written, shown):
    assert output_line(written, colours=True) == shown


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*"\x1b\x07\x08\r\n\x9b\x9d\x9c[]\\;:?mPJ0158a", "\x1b[", "38;5;", "31m"])))
def test_no_mixture_leaves_more_than_colours(pieces):
    line = "".join(pieces)
    coloured, plain = output_line(line, colours=True), output_line(line, colours=False)
    assert re.sub(r"\x1b\[[0-9;:]+m", "", coloured) == plain
    assert plain.isprintable()
    assert coloured == plain or coloured.endswith("\x1b[0m")


def test_no_color_takes_a_replicas_colours_too(capsys, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    Console(sys.stdout).line("pod", "\x1b[31mred")
    assert capsys.readouterr().out == "[pod] red\n"


def test_names_and_messages_show_their_control_characters(capsys):
    note(ODD)
    show_table([[ODD]])
    Console(sys.stdout).ready(ODD, ODD)
    printed = "".join(capsys.readouterr())
    assert not CONTROL.search(printed)
    assert printed.count(r"a\x1b]0;title") == 4


def test_json_and_yaml_hold_the_same_value_with_no_control_character(capsys):
    show_json({ODD: ODD})
    as_json = capsys.readouterr().out
    show_objects([{ODD: ODD}], "yaml")
    as_yaml = capsys.readouterr().out
    assert json.loads(as_json) == yaml.safe_load(as_yaml) == {ODD: ODD}
    assert not CONTROL.search(as_json + as_yaml)


def test_a_librarys_warning_and_a_traceback_are_harmless_too(tmp_path):
    script = f"""
import logging, slipway.cli.main
slipway.cli.main.main(["list", "--local"])
logging.getLogger("library").warning({ODD!r})
raise ValueError({ODD!r})
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stderr.decode()
    assert "ValueError: a" in said
    assert not CONTROL.search(said)
