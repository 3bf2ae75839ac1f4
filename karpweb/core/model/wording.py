"""Phrases that many messages share."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Such as "1 node" or "3 nodes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], limit: int = 5) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
