"""Lengths of time, as kubectl words them."""


def duration(seconds: float) -> str:
    minutes = seconds // 60
    hours = seconds // 3600
    days = seconds // 86400
    if days:
        return f"{days:.0f}d{hours % 24:.0f}h"
    if hours:
        return f"{hours:.0f}h{minutes % 60:.0f}m"
    if minutes > 0:
        return f"{minutes:.0f}m{int(seconds % 60)}s"
    return f"{int(max(seconds, 0))}s"
