"""The escape sequences by which a program's output steers a terminal."""

import re

# The grammar is ECMA-48's. What is left of a sequence that a line's end has cut is ordinary text.
ESCAPE_SEQUENCE = re.compile(
    r"""
    # A control string, such as a window's title or text for the clipboard.
      (?: \x1b[]PX^_] | [\x90\x98\x9d-\x9f] ) [^\x07\x1b\x80-\x9f]*+ (?: \x07 | \x1b\\ | \x9c )
    # A control sequence, such as a colour or a move of the cursor.
    | (?: \x1b\[ | \x9b ) [0-?]* [ -/]* [@-~]?
    | \x1b [ -/]* [0-~]?
    """,
    re.VERBOSE,
)
