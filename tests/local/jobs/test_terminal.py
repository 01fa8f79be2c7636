"""A replica's escape sequences, on each way from its output to the terminal."""

import json

from tests.builders import job, role

WRITTEN = "\x1b]0;title\x07\x1b[2J\x9b1A\x1b[8;31mthe loss is NaN"
SHOWN = "\x1b[31mthe loss is NaN\x1b[0m"


def test_run_logs_and_why_pass_on_colours_only(folder):
    (folder.path / "said").write_text(f"{WRITTEN}\n", encoding="utf-8")
    ran = folder.run(job(Master=role(policy="Never", script="cat said; exit 3"))).stdout
    logs = folder.slipway("logs", "--local", "job").stdout
    why = folder.slipway("why", "--local", "job").stdout

    # The run shows the line as it is written. A failure's lines are kept in the status, as plain text.
    assert [each.count(SHOWN) for each in (ran, logs, why)] == [1, 1, 0]
    assert why.endswith("\n  the loss is NaN\n")
    assert (ran + logs + why).replace(SHOWN, "").replace("\n", "").isprintable()

    report = folder.slipway("why", "--local", "job", "-o", "json").stdout
    assert report.replace("\n", "").isprintable()
    assert json.loads(report)["lastLines"] == ["the loss is NaN"]
