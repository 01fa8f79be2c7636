import json
import logging

from slipway.operator.process import JsonFormatter


def test_a_tenants_text_reaches_the_log_whole_and_with_no_control_character():
    text = "café \x1b[2J \x9b2J"
    line = JsonFormatter().format(logging.makeLogRecord({"msg": text, "levelname": "INFO"}))
    assert (line.isprintable(), json.loads(line)["message"]) == (True, text)
