"""Puts what well-known programs print into the plain words that the other patterns know.

Each rewrites a line's shape, in which `#` stands for a number, and must keep its numbers and their order.
"""

import re

_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        # XGBoost and LightGBM number their rounds.
        (r"(?<!\S)\[#\]\t", "step # "),
        (r"(?<=\w)'s (?=[\w@]++: #)", "_"),
        # CatBoost
        (r"^#:\t(?=learn: )", "step # "),
        # timm
        (r"\btrain: # (?=\[ *+#/#)", "epoch # "),
        # MMEngine
        (r"\b(epoch|iter)\((train|val|test)\)", r"\2 \1"),
        # fairseq
        (r"\bepoch #: ++# / #", "epoch # [#/#]"),
        (r"\bnum_updates\b", "step"),
        # torchtune
        (r"^#\|#\|(?=loss)", "epoch # step # "),
        # PyTorch's tutorials
        (r"^\[#/#\](?=\[#/#\])", "epoch #/# "),
        (r"^\[#, ++#\] (?=loss)", "epoch # step # "),
        # Megatron, and many others
        (r"\bnumber of # iterations", "#| nan_iterations"),
        (r"\bloss value:", "loss:"),
        (r"\blearning rate\b", "learning_rate"),
        (r"\b(grad|gradient|params?) norm\b", r"\1_norm"),
        # COCO's evaluation, in which IoU is a threshold.
        (r"precision ++\(ap\) @\[ iou=#:# \| area= ++all \| maxdets=# \] = #", "|###| ap50_95=#"),
        (r"@\[ iou=", "@[ "),
        # Stable-Baselines3
        (r"^\| ++([\w/]++) ++\| # ++\|", r"\1=#"),
        # A list of one, as DeepSpeed prints its learning rate.
        (r"=\[#\]", "=#"),
    )
]


def in_plain_words(shape: str) -> str:
    for pattern, plain in _REWRITES:
        shape = pattern.sub(plain, shape)
    return shape
