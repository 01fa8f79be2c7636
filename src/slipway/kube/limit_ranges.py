"""Changes the amounts that Slipway chose for a container into ones that its namespace admits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import msgspec
from msgspec import field

from slipway.kube.objects import Json, Record, RelatedObject
from slipway.kube.quantities import format_quantity, parse_quantity

RESOURCES = ("cpu", "memory")

_UNBOUNDED = Decimal("Infinity")
_SMALLEST_STEP = {"cpu": Decimal("0.001"), "memory": Decimal(1)}
# For a container that has no amount, where one is required. They are what KServe gives every model.
_FALLBACK_REQUESTS = {"cpu": Decimal(1), "memory": Decimal(2 << 30)}


class _Item(Record, frozen=True):
    type: str = ""
    min: Json = field(default_factory=dict)
    max: Json = field(default_factory=dict)
    default: Json = field(default_factory=dict)
    max_limit_request_ratio: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Bounds:
    """What a namespace allows one container of one resource."""

    least: Decimal = Decimal(0)
    most: Decimal = _UNBOUNDED
    ratio: Decimal = _UNBOUNDED
    # What the API server gives a container that has no limit.
    default_limit: Decimal | None = None
    needs_request: bool = False
    needs_limit: bool = False

    def clamp(self, amount: Decimal) -> Decimal:
        return min(max(amount, self.least), self.most)


def amount_in(amounts: Json, resource: str) -> Decimal | None:
    """The amount of `resource`, or None if it is absent or is no quantity. The API server reports those."""
    try:
        return parse_quantity(amounts[resource])
    except (KeyError, ValueError):
        return None


def bounds_of(
    limit_ranges: Iterable[RelatedObject], resource: str, *, is_main: bool, beside: Decimal = Decimal(0)
) -> Bounds:
    """Combine a namespace's LimitRanges into the bounds for one container.

    A minimum for the whole pod falls on its main container. `beside` is how much of a maximum for the whole
    pod the other containers take.
    """
    bounds = Bounds()
    for item in _items(limit_ranges):
        least = amount_in(item.min, resource)
        most = amount_in(item.max, resource)
        ratio = amount_in(item.max_limit_request_ratio, resource)
        if item.type == "Container":
            default = bounds.default_limit or amount_in(item.default, resource) or most
            bounds = replace(bounds, default_limit=default)
        elif most and most > beside:
            most -= beside
        if least and (is_main or item.type == "Container"):
            bounds = replace(bounds, least=max(bounds.least, least), needs_request=True)
        if most:
            bounds = replace(bounds, most=min(bounds.most, most), needs_limit=True)
        if ratio:
            bounds = replace(bounds, ratio=min(bounds.ratio, ratio), needs_limit=True)
    return bounds


def _items(limit_ranges: Iterable[RelatedObject]) -> Iterable[_Item]:
    for each in limit_ranges:
        try:
            items = msgspec.convert(each.spec.get("limits", []), list[_Item])
        except msgspec.ValidationError:
            # Only a file can hold such a one, and the API server will refuse that.
            continue
        yield from (item for item in items if item.type in ("Container", "Pod"))


def fit(resources: Json, resource: str, bounds: Bounds, written: Json) -> Json:
    """Return a container's `resources` within `bounds`. What is in `written` is the user's, and stays."""
    request = amount_in(resources.get("requests", {}), resource)
    limit = amount_in(resources.get("limits", {}), resource)
    may_change_request = resource not in written.get("requests", {})
    may_change_limit = resource not in written.get("limits", {})
    step = _SMALLEST_STEP[resource]

    if request is None:
        # The API server takes the limit, or the namespace's default, for the request.
        if limit is not None or bounds.default_limit or not (bounds.needs_request or bounds.needs_limit):
            return resources
        request = _FALLBACK_REQUESTS[resource]
    if may_change_request:
        request = bounds.clamp(request)
    if limit is None and bounds.needs_limit:
        limit = min(bounds.default_limit or 2 * request, _largest_limit(request, bounds, step))
    limit = limit or bounds.default_limit

    if limit is not None and may_change_limit:
        limit = bounds.clamp(max(limit, request))
    if limit is not None and may_change_request:
        # Sooner than lower the limit, which would slow the container or have it killed.
        request = max(request, (limit / bounds.ratio / step).to_integral_value(ROUND_CEILING) * step)
        request = min(request, limit)
    elif limit is not None and may_change_limit:
        limit = min(limit, _largest_limit(request, bounds, step))

    fitted = _with_amount(resources, "requests", resource, request)
    left_to_the_server = limit == bounds.default_limit and resource not in resources.get("limits", {})
    if limit is None or left_to_the_server:
        return fitted
    return _with_amount(fitted, "limits", resource, limit)


def _largest_limit(request: Decimal, bounds: Bounds, step: Decimal) -> Decimal:
    if bounds.ratio == _UNBOUNDED:
        return _UNBOUNDED
    return (request * bounds.ratio / step).to_integral_value(ROUND_FLOOR) * step


def _with_amount(resources: Json, group: str, resource: str, amount: Decimal) -> Json:
    amounts = resources.get(group, {})
    if amount_in(amounts, resource) == amount:
        return resources
    return resources | {group: amounts | {resource: format_quantity(amount)}}
