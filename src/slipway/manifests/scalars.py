"""The types that kubectl gives to unquoted YAML scalars.

PyYAML's own rules differ (`1e-3`, `y`, dates, `12:30`), and a file must mean the same here as there.
"""

import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {"": None, "~": None}
for _value, _words in ((None, "null"), (True, "true yes on y"), (False, "false no off n")):
    for _word in _words.split():
        _WORDS |= dict.fromkeys((_word, _word.title(), _word.upper()), _value)

_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18}|0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,21}|0[bB][01]{1,64})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def resolve(text: str) -> Scalar:
    """The value of an unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        # JSON has one kind of number, so `replicas: 2.0` reaches the server as 2.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
