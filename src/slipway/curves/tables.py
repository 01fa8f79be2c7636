"""Reads tables whose heading names the metrics, as YOLO, fastai and skorch print them."""

import re

from slipway.curves.names import NameKind, kind_of_name

_LONGEST_ROW = 300
_HINT = re.compile(r"loss|mAP")
_COLUMN = re.compile(r"[a-z][\w@/()-]*")
_VALUE = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?(?:/[0-9]+)?|nan|-?inf")
# A heading or a row may be the description of a bar.
_BAR = re.compile(r": +[0-9]+%")
_COUNT = re.compile(r"[0-9]+/[0-9]+")
_COUNTERS = ("epoch", "step")
_FULL_NAMES = {"p": "precision", "box(p": "precision", "r": "recall"}


class TableReader:
    """Remembers the latest heading."""

    def __init__(self) -> None:
        # Empty for a column that is no metric.
        self._columns: list[str] = []

    def as_pairs(self, text: str) -> str:
        """Return a row as `name=value` pairs, with its bar's count. Any other line gives an empty text."""
        may_be_heading = _HINT.search(text)
        if not (may_be_heading or self._columns):
            return ""
        bar = _BAR.search(text)
        end = bar.start() if bar else len(text)
        if end > _LONGEST_ROW:
            return ""
        cells = text[:end].lower().split()
        if may_be_heading:
            # Unlike the words of a sentence, columns are padded.
            if "  " in text[:end].strip() and all(map(_COLUMN.fullmatch, cells)):
                self._columns = list(map(_name_of, cells))
            return ""
        # A row with another label is that of one class.
        if len(cells) != len(self._columns) or not (cells[0] == "all" or _VALUE.fullmatch(cells[0])):
            return ""
        pairs = [(name, cell) for name, cell in zip(self._columns, cells, strict=True) if name]
        if not all(_VALUE.fullmatch(cell) for _, cell in pairs):
            return ""
        count = _COUNT.search(text, end)
        return " ".join(f"{name}={cell}" for name, cell in pairs) + (f" [{count[0]}]" if count else "")


def _name_of(heading: str) -> str:
    name = _FULL_NAMES.get(heading, heading).rstrip(")").replace("-", "_")
    return name if name in _COUNTERS or kind_of_name(name) <= NameKind.GAUGE else ""
