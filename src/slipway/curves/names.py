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
    r"|merror|aucpr|mape|rmsle|mcc|mrr"
)
_GAUGE = re.compile(r"lr|learning|norm|gnorm|entropy|kl|mfu|throughput")
# With one of these words, a name such as `loss_scale` is a setting.
_SETTING = re.compile(r"scale|weight|coef|threshold|thresh|thr|target|type|steps|mixed|fn|max|min|clip|use")
# As a name's last word. Such a number is a metric only if it changes.
_CHOSEN = re.compile(
    r"size|batchsize|bs|scale|decay|dropout|momentum|smoothing|patience|warmup|workers|layers|heads|dim"
    r"|interval|freq|coef|threshold|thresh|thr|beta[12]|eps"
)
# As a name's last word.
_NOT_MEASURED = re.compile(
    r"time|timestamp|ts|asctime|runtime|elapsed|eta|date|created|msecs|at|year|month|day|uptime"
    r"|ip|addr|address|host|port|url|line|lineno|linenumber|levelno|level|column|col"
    r"|id|uid|gid|pid|tid|process|thread|rank|node|worker|gpu|cuda|device|attempt|index|idx|num|version|seed"
    r"|code|exitcode|returncode|errno|status|signal|epoch|epochs|step|steps|iter|iteration|batch|no|number"
    r"|token|key|pin|pass|pwd"
)
# Anywhere in an unfamiliar name.
_DURATION = re.compile(r"time|timing|wall|walltime|duration|elapsed|timeout|latency|remaining|took|dt")
# As an unfamiliar name's last word, unless it is a rate's. Meters call the time spent loading a batch `data`.
_TIME_UNIT = re.compile(r"[mun]?s|secs?|seconds|minutes|hours|data")
_SECRET = re.compile(r"secret|password|passwd|passphrase|credential|apikey")
# A loss that was averaged over one of these, as Lightning names them.
_PERIODS = ("step", "epoch", "batch", "token")
_TRAINING_LOSSES = ("loss", "total_loss", "train_loss", "train/loss", "loss/train")
_HELD_OUT = re.compile(r"val|eval|test|held")


def kind_of_name(name: str) -> NameKind:
    """`name` is in lower case."""
    words = _WORD.findall(name)
    if not words or _SECRET.search(name):
        return NameKind.NEVER
    kind = _measured(words)
    if kind <= NameKind.GAUGE and words[-1] in _PERIODS:
        return kind
    if kind is NameKind.UNKNOWN and _is_a_duration(name, words):
        return NameKind.NEVER
    return NameKind.NEVER if _NOT_MEASURED.fullmatch(words[-1]) else kind


def _is_a_duration(name: str, words: list[str]) -> bool:
    is_a_rate = "/" in name or "per" in words
    return any(map(_DURATION.fullmatch, words)) or bool(not is_a_rate and _TIME_UNIT.fullmatch(words[-1]))


def is_a_setting(name: str) -> bool:
    words = _WORD.findall(name)
    if not words or _measured(words) <= NameKind.SCORE:
        return False
    return bool(_CHOSEN.fullmatch(words[-1])) or words[0] in ("warmup", "lora")


def _measured(words: list[str]) -> NameKind:
    if any(map(_SETTING.fullmatch, words)):
        return NameKind.UNKNOWN
    for kind, pattern in ((NameKind.LOSS, _LOSS), (NameKind.SCORE, _SCORE), (NameKind.GAUGE, _GAUGE)):
        if any(map(pattern.fullmatch, words)):
            return kind
    return NameKind.UNKNOWN


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.match(name))


def importance(name: str) -> tuple[NameKind, bool, bool, str]:
    """Sorts the training loss first, then other losses and scores, of which held-out ones lead."""
    return kind_of_name(name), name not in _TRAINING_LOSSES, not is_held_out(name), name
