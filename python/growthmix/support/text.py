"""Formatting of names, lists and counts in messages."""

import difflib
from collections.abc import Iterable


def suggest_name(name: str, candidates: Iterable[object]) -> str:
    """A sentence that suggests the candidate closest to ``name``, or "" if none is close."""
    folded = {str(candidate).casefold(): str(candidate) for candidate in candidates}
    nearest = difflib.get_close_matches(name[:100].casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def format_list(items: Iterable[object], max_items: int = 12) -> str:
    """Quoted, comma-separated items, truncated after ``max_items``."""
    names = [repr(str(item)) for item in items]
    return ", ".join(names[:max_items]) + (
        f" and {len(names) - max_items} more" if len(names) > max_items else ""
    )


def format_count(number: int, noun: str) -> str:
    """A number with its noun, as in '1 row' and '2,000 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
