"""How old something is now, for a table."""

from datetime import UTC, datetime

from slipway.kube.durations import duration


def age(created: datetime | None) -> str:
    return duration((datetime.now(UTC) - created).total_seconds()) if created else ""
