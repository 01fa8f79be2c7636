"""Kubernetes quantities, such as 500m and 4Gi."""

import math
import re
from decimal import Decimal

from slipway.errors import quoted
from slipway.kube.objects import Json

# The digits are counted, since arithmetic on a million of them takes minutes.
QUANTITY = re.compile(
    r"([-+]?(?:[0-9]{1,64}(?:\.[0-9]{0,64})?|\.[0-9]{1,64})(?:[eE][-+]?[0-9]{1,3})?)([KMGTPE]i|[numkMGTPE])?"
)

# Kubernetes caps a quantity here too.
_LARGEST = Decimal(2**63 - 1)
_FACTORS = {suffix: Decimal(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)}
_FACTORS |= {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


def parse_quantity(value: str | float) -> Decimal:
    match = QUANTITY.fullmatch(str(value))
    if not match:
        raise ValueError(f"{quoted(value)} is not a quantity")
    amount = Decimal(match[1]) * _FACTORS[match[2] or ""]
    return max(-_LARGEST, min(amount, _LARGEST))


def format_quantity(amount: Decimal) -> str:
    if amount != int(amount):
        return f"{math.ceil(amount * 1000)}m"
    whole = int(amount)
    suffix = next((each for each in ("Ti", "Gi", "Mi") if whole and not whole % int(_FACTORS[each])), "")
    return f"{whole // int(_FACTORS[suffix])}{suffix}"


def requests_of(container: Json) -> dict[str, Decimal]:
    """As Kubernetes has them: a limit stands for a request that is left out."""
    resources = container.get("resources", {})
    amounts = resources.get("limits", {}) | resources.get("requests", {})
    # The server names one that is no quantity when it refuses the pod.
    return {name: parse_quantity(each) for name, each in amounts.items() if QUANTITY.fullmatch(str(each))}
