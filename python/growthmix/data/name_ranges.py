"""Column names: lists with ranges, such as ``id y1-y4``, and the conventional names of time."""

import re
import string
from collections.abc import Collection, Iterable

from growthmix.support.errors import DataError
from growthmix.support.text import format_list, suggest_name

MAX_NAMES = 10_000
TIME_NAME_PATTERN = r"(time(point)?|wave|visit|occasion|day|week|month|year|age)s?"


def split_names(text: str) -> list[str]:
    """The names and ranges in ``text``, split at whitespace and commas."""
    words = " ".join(text.replace(",", " ").split())
    return re.sub(r" ?- ?(?=[^\W\d])", "-", words).split()


def expand_names(text: str) -> list[str]:
    """The names in ``text``, with each range expanded."""
    names: list[str] = []
    for word in split_names(text):
        names += expand_range(*word.split("-", 1)) if "-" in word else [word]
        if len(names) > MAX_NAMES:
            raise DataError(f"A list may hold at most {MAX_NAMES} names.")
    return names


def expand_range(first: str, last: str) -> list[str]:
    """The names from ``first`` to ``last``, which differ in one number (``t1y``) or in the last letter."""
    left, right = (re.split(r"([0-9]{1,9})", name) for name in (first, last))
    if len(left) == len(right):
        differing_parts = [i for i in range(len(left)) if left[i].lower() != right[i].lower()]
        if (
            len(differing_parts) == 1
            and (i := differing_parts[0]) % 2
            and 0 < int(right[i]) - int(left[i]) < MAX_NAMES
        ):
            numbers = (str(n).zfill(len(left[i])) for n in range(int(left[i]), int(right[i]) + 1))
            return ["".join([*left[:i], number, *left[i + 1 :]]) for number in numbers]
    letters = string.ascii_uppercase if first[-1:].isupper() else string.ascii_lowercase
    start, stop = (letters.lower().find(name[-1:].lower() or "?") for name in (first, last))
    if first[:-1].lower() == last[:-1].lower() and 0 <= start < stop:
        return [first[:-1] + letter for letter in letters[start : stop + 1]]
    raise DataError(f"'{first}-{last}' is not a range such as y1-y4. List the names one by one.")


def check_columns_exist(names: Iterable[object], columns: Collection[object], context: str) -> None:
    """Raise DataError if one of ``names`` is not in ``columns``. The message starts with ``context``."""
    for name in names:
        if name not in columns:
            hint = suggest_name(str(name), columns) or f" The columns are {format_list(columns)}."
            raise DataError(f"{context}: there is no column {name!r}.{hint}")
