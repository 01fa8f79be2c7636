"""What a name in a log says about the number that follows it."""

import re
from enum import IntEnum

LONGEST_NAME = 64


class NameKind(IntEnum):
    """How surely a name is that of a metric. Curves are shown in this order."""

    LOSS = 0
    # Such as an accuracy.
    SCORE = 1
    # Such as a learning rate. It is also printed once, among a program's settings.
    GAUGE = 2
    UNKNOWN = 3
    # A time, an address, a line number, an identifier or a credential.
    NEVER = 4


_WORD = re.compile(r"[a-z]+[0-9]*|[0-9]+")
_LOSS = re.compile(r"(m?log)?loss(es)?")
_SCORE = re.compile(
    r"(acc|accuracy|top|f|r|rouge|rougel|ndcg|map|ap|recall|precision|prec)[0-9]+|acc|accuracy|recall|precision"
    r"|ppl|perplexity|auc|auroc|bleu|rougel|ndcg|wer|cer|mae|mse|rmse|iou|miou|dice|reward|score|psnr|ssim|fid|bpb"
)
_GAUGE = re.compile(r"lr|learning|norm|gnorm|entropy|kl|mfu|throughput")
# With one of these words, a name such as `loss_scale` is a setting.
_SETTING = re.compile(r"scale|weight|coef|threshold|target|type|steps|mixed|fn|max|min")
# As a name's last word.
_NOT_MEASURED = re.compile(
    r"time|timestamp|ts|asctime|runtime|elapsed|eta|date|created|msecs|at|year|month|day|uptime"
    r"|ip|addr|address|host|port|url|line|lineno|linenumber|levelno|level|column|col"
    r"|id|uid|gid|pid|tid|process|thread|rank|node|worker|gpu|cuda|device|attempt|index|idx|num|version|seed"
    r"|code|exitcode|returncode|errno|status|signal|epoch|epochs|step|steps|iter|iteration|batch|no|number"
    r"|token|key|pin|pass|pwd"
)
_SECRET = re.compile(r"secret|password|passwd|passphrase|credential|apikey")
# A loss that was averaged over one of these, as Lightning names them.
_PERIODS = ("step", "epoch", "batch", "token")
_HELD_OUT = re.compile(r"val|eval|test|held")


def kind_of_name(name: str) -> NameKind:
    """`name` is in lower case."""
    words = _WORD.findall(name)
    if not words or _SECRET.search(name):
        return NameKind.NEVER
    kind = _measured(words)
    if kind <= NameKind.GAUGE and words[-1] in _PERIODS:
        return kind
    return NameKind.NEVER if _NOT_MEASURED.fullmatch(words[-1]) else kind


def _measured(words: list[str]) -> NameKind:
    if any(map(_SETTING.fullmatch, words)):
        return NameKind.UNKNOWN
    for kind, pattern in ((NameKind.LOSS, _LOSS), (NameKind.SCORE, _SCORE), (NameKind.GAUGE, _GAUGE)):
        if any(map(pattern.fullmatch, words)):
            return kind
    return NameKind.UNKNOWN


def importance(name: str) -> tuple[NameKind, bool, bool, str]:
    """Sorts the training loss first, then other losses and scores, of which held-out ones lead."""
    return kind_of_name(name), name != "loss", not _HELD_OUT.match(name), name
