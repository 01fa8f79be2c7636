"""Output made fit to be stored in a status, which more people can read than a log."""

import re
from collections.abc import Sequence

MAX_EXCERPT_LINES = 40
MAX_EXCERPT_BYTES = 4096
MAX_SHOWN_LENGTH = 400
# A credential that straddles the cut must be seen whole to be recognised.
_MASKED_LENGTH = 2 * MAX_SHOWN_LENGTH
_MASK = "***"
_GAP = "..."
# Of a message longer than an excerpt, this many lines leave room for the frames above it.
_MAX_LINES_AFTER_ERROR = 15
_FIRST_LINES = 5

_SECRET_NAME = (
    r"(?:token|secret|password|passwd|passphrase|credentials?|signature"
    r"|(?:api|access|secret|private|account|auth|license)[_-]?key(?:[_-]?id)?)"
)
_VALUE = r"""(?:"[^"]{1,800}|'[^']{1,800}|[^\s"',;&)]{1,800})"""
# Each keeps its first group, and masks the rest.
_CREDENTIALS = [
    re.compile(pattern)
    for pattern in (
        r"(://[^\s/:@]{0,200}:)[^\s/]{1,400}(?=@)",
        r"(://)[\w-]{20,400}(?=@)",
        r"(?i)([?&](?:sig|key|code|x-amz-[a-z-]{1,30}|x-goog-[a-z-]{1,30})=)[^\s&\"']{1,800}",
        r"(?i)(bearer |authorization[\"']?[:=] ?[\"']?(?:basic|token) )[\w.~+/=-]{8,800}",
        rf"(?i)({_SECRET_NAME}=|{_SECRET_NAME} = (?=[\"'])|{_SECRET_NAME}[\"']: ?){_VALUE}",
        rf"(?i)((?:password|passwd|secret|api[_-]?key|[_-]token): ){_VALUE}",
        rf"(?i)(--[a-z_-]{{0,30}}{_SECRET_NAME}(?: |[\"'], ))(?!-){_VALUE}",
        rf"((?:_KEY|_PASS|_PWD|\bKEY)(?:=|[\"']: ?)){_VALUE}",
        r"\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-|AIza|ya29\.)(?=[\w-]{0,60}[A-Z0-9])[\w.-]{20,800}",
        r"\b(AKIA|ASIA)[A-Z0-9]{16}",
        r"\b(eyJ)[\w-]{8,800}\.[\w.-]{8,800}",
        r"(PRIVATE KEY-----).{1,800}",
        # A line of a key in PEM.
        r"^()[A-Za-z0-9+/]{64}$",
    )
]
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")


def shown(text: str, length: int = MAX_SHOWN_LENGTH) -> str:
    """One line: short, printable, and without what looks like a credential."""
    is_cut = len(text) > _MASKED_LENGTH
    text = _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text[:_MASKED_LENGTH])
    for credential in _CREDENTIALS:
        text = credential.sub(_masked, text)
    if is_cut or len(text) > length:
        return text[: length - len(_GAP)] + _GAP
    return text


def excerpt(up_to_error: Sequence[str], after_error: Sequence[str] = ()) -> tuple[str, ...]:
    """As much as fits. The error's line comes first, then the rest of its message, then the lines above."""
    after = _fitting(after_error, _MAX_LINES_AFTER_ERROR, MAX_EXCERPT_BYTES // 3)
    while after and not after[-1]:
        after.pop()
    # Python's marks under a line of code would take a third of the room.
    texts = [text for text in up_to_error if not text or text.strip(" ^~")]
    lines = MAX_EXCERPT_LINES - len(after)
    size = MAX_EXCERPT_BYTES - _size(after)
    end = _fitting(texts[::-1], lines, size)
    start = []
    if len(end) < len(texts):
        # The first frames are the user's own, and the last are a library's.
        start = [*_fitting(texts, _FIRST_LINES, MAX_EXCERPT_BYTES // 6), _GAP]
        end = _fitting(texts[::-1], lines - len(start), size - _size(start))
    return (*start, *reversed(end), *after)


def _fitting(texts: Sequence[str], lines: int, size: int) -> list[str]:
    kept = []
    for text in map(shown, texts[:lines]):
        size -= _size([text])
        if size < 0:
            break
        kept.append(text)
    return kept


def _size(texts: Sequence[str]) -> int:
    return sum(len(text.encode()) + 1 for text in texts)


def _masked(found: re.Match[str]) -> str:
    value = found[0][len(found[1]) :]
    quote = value[0] if value[0] in "\"'" else ""
    return found[1] + quote + _MASK
