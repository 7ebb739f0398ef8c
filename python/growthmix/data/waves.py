"""Assigns the columns of wide data to variables and waves, from their names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from growthmix.data.name_ranges import check_columns_exist, expand_range, split_names
from growthmix.support.errors import DataError
from growthmix.support.text import format_list

# A variable's value at one wave: a column name, a constant, or None if it was not measured.
type WaveSource = str | float | None
type Varying = str | Sequence[str | float] | Mapping[str, str | Sequence[WaveSource]]
# A stub's columns by wave number, or listed sources in wave order.
type _Sources = dict[float, str] | list[WaveSource]

_CONSTANT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_NUMBER = re.compile(r"(?:^-|(?<=[_ ])-)?\d+(?:\.\d+)?")
_STUB_SUFFIX = r"[_. ]?(?:t|w|wave|time)?[_. ]?(-?\d+(?:\.\d+)?)"
_BASELINE = r"bl|base|baseline|pre|pretest"
_WAVE_WORD = (
    r"b|screen(ing)?|entry|intake|admission|enrol+(ment)?|start|initial|first|birth|before|mid(point)?|after"
    r"|post|posttest|fup?|follow[_. ]?up|discharge|exit|end(point|line)?|eo[st]|final|last"
)
_SUMMARY_WORD = r"mean|avg|average|median|total|sum|sd|min|max|range|change|diff|slope|count|n|group|cat"
_TIME_UNIT = r"m|mos?|mths?|months?|w|wks?|weeks?|d|days?|y|yrs?|years?|h|hrs?|hours?|v|visit"


@dataclass(frozen=True)
class WaveLayout:
    """``sources`` has one item per wave for each variable, and ``times`` one number per wave.

    ``wave_name`` is the long column for ``times``: the time column, unless that is one of the variables.
    ``similar_columns`` maps each column that has a stub's name and an unknown suffix to the stub's variable.
    """

    sources: dict[str, list[WaveSource]]
    times: list[float]
    wave_name: str
    similar_columns: dict[str, str]

    @property
    def long_names(self) -> set[str]:
        """The long columns that are created."""
        return {self.wave_name, *self.sources}

    @property
    def columns(self) -> set[str]:
        """The wide columns that are stacked."""
        return {source for sources in self.sources.values() for source in sources if isinstance(source, str)}


def resolve_waves(
    varying: Varying, columns: list[str], times: Iterable[float] | None, time: str, keep: Collection[str]
) -> WaveLayout:
    """Match ``varying`` against ``columns``. The parameters are those of `to_long`."""
    entries = _parse_entries(varying, columns)
    if (constants := _parse_constants(entries.get(time))) is not None:
        if times is not None:
            raise DataError(f"The times are given twice, as times= and as {time!r}. Omit one.")
        times = constants
        del entries[time]
    times = None if times is None else list(times)
    variables: dict[str, _Sources] = {}
    similar_columns: dict[str, str] = {}
    for name, entry in entries.items():
        if isinstance(entry, str) and len(words := split_names(entry)) == 1 and "-" not in entry:
            variables[name] = _match_stub(name, words[0], columns, times, keep)
            pattern = re.compile(rf"{re.escape(words[0])}[_. ](?!({_SUMMARY_WORD})$)\D+", re.IGNORECASE)
            similar_columns |= {c: name for c in filter(pattern.fullmatch, columns) if c not in keep}
        else:
            variables[name] = _list_sources(entry, columns, may_use_labels=not variables)
    sources, numbers = _align_waves(variables)
    first_sources, wave_name = next(iter(sources.values())), "wave" if time in sources else time
    if times is not None:
        return WaveLayout(sources, check_times(times, len(first_sources)), wave_name, {})
    if numbers is None and time not in sources:
        raise DataError(
            f"The names {format_list(filter(None, first_sources))} contain numbers, but those do not give "
            "increasing times in one unit. Give the time of each column with times=."
        )
    numbers = numbers or list(range(len(first_sources)))
    if all(number == int(number) for number in numbers):
        numbers = list(map(int, numbers))
    return WaveLayout(sources, numbers, wave_name, similar_columns)


def check_times(times: list[Any], wave_count: int) -> list[float]:
    """Return ``times`` if they are ``wave_count`` distinct finite numbers, else raise DataError."""
    are_finite = all(isinstance(value, Real) and np.isfinite(float(value)) for value in times)
    if not are_finite or not len(times) == len(set(times)) == wave_count:
        raise DataError(f"times={times} must be {wave_count} different numbers, one for each occasion.")
    return times


def parse_wave_numbers(sources: Sequence[WaveSource]) -> list[float] | None:
    """The increasing numbers in a list of column names, with 0 for a leading baseline column.

    The result is empty if the names have no distinguishing numbers, and None if their numbers are not times.
    """
    names = [source for source in sources if isinstance(source, str)]
    numbers = [Counter(map(float, _NUMBER.findall(name))) for name in names]
    common = Counter({n: min(counts[n] for counts in numbers) for counts in numbers[:1] for n in counts})
    distinct = [list((counts - common).elements()) for counts in numbers]  # without the 9 of phq9_1
    if not any(distinct):
        return []
    has_baseline = (
        not distinct[0] and re.search(rf"({_BASELINE})(?![a-z])", names[0], re.IGNORECASE) is not None
    )
    if len(names) < len(sources) or any(len(name_numbers) != 1 for name_numbers in distinct[has_baseline:]):
        return None
    times = [0.0] * has_baseline + [name_numbers[0] for name_numbers in distinct[has_baseline:]]
    times = _unwrap_years(times, names) or times
    is_increasing = all(a < b for a, b in pairwise(times))
    return times if is_increasing and len(set(map(_get_template, names[has_baseline:]))) == 1 else None


def _unwrap_years(numbers: list[float], names: list[str]) -> list[float] | None:
    """Years that cross 2000, made increasing: 98, 00 become 98, 100, and 98, 2000 become 1998, 2000."""
    if not all(f"{number:02.0f}" in name for number, name in zip(numbers, names, strict=True)):
        return None
    if max(numbers) >= 2000 and all(50 <= n < 100 or 2000 <= n < 2100 for n in numbers):
        return [n + 1900 if n < 100 else n for n in numbers]
    unwrapped = [n + 100 if n < 50 else n for n in numbers]
    is_wrapped = max(numbers) < 100 and numbers[0] >= 50 > numbers[-1] and unwrapped == sorted(unwrapped)
    # Two descending numbers, such as 72 and 12, are more likely to be columns in reverse order.
    return unwrapped if is_wrapped and all(b - a <= 30 for a, b in pairwise(unwrapped)) else None


def _get_template(name: str) -> str:
    """A column name without its numbers, separators, plurals and letter case."""
    return re.sub(r"s?([_. ]+|$)", "", _NUMBER.sub("", name).casefold())


def _get_stem(name: str) -> str:
    return "y" if _CONSTANT.fullmatch(name) else re.sub(r"\d+(\.\d+)?(?=\D*$)", "", name).strip("_. ") or "y"


def _parse_entries(varying: Varying, columns: list[str]) -> dict[str, str | Sequence[WaveSource]]:
    """Each long column's name, with its stub, range or list."""
    if isinstance(varying, Mapping):
        return dict(varying)
    entries: list[tuple[str, str | Sequence[WaveSource]]] = []
    for part in varying.split(";") if isinstance(varying, str) else [list(map(str, varying))]:
        if isinstance(part, str) and "=" in part:
            name, _, entry = part.partition("=")
            entries.append((name.strip(), entry))
            continue
        words = split_names(part) if isinstance(part, str) else part
        if len(words) > 1 and all(word in columns for word in words) and len(set(map(_get_stem, words))) == 1:
            entries.append((_get_stem(words[0]), words))
        else:
            entries += [(_get_stem(w.partition("-")[0]) if "-" in w else w.rstrip("_."), w) for w in words]
    if len(dict(entries)) < len(entries):
        raise DataError(
            f"Two entries of {varying!r} have the same name. Name each, as in 'y=a1-a4; x=a5-a8'."
        )
    return dict(entries)


def _parse_constant(word: str) -> float:
    return float(word) if "." in word else int(word)


def _parse_constants(entry: str | Sequence[WaveSource] | None) -> list[Any] | None:
    """The items of ``entry`` if all are numbers, else None."""
    if isinstance(entry, str):
        words = split_names(entry)
        return list(map(_parse_constant, words)) if all(map(_CONSTANT.fullmatch, words)) else None
    return list(entry) if entry is not None and all(isinstance(item, Real) for item in entry) else None


def _match_stub(
    name: str, stub: str, columns: list[str], times: list[float] | None, keep: Collection[str]
) -> dict[float, str]:
    """The columns that consist of ``stub`` and a wave number or a baseline suffix, in wave order."""
    pattern = re.compile(re.escape(stub) + _STUB_SUFFIX, re.IGNORECASE)
    matches = {column: float(match[1]) for column in columns if (match := pattern.fullmatch(column))}
    remedy = f"List the columns in order, as in '{name}=first,second,third'"
    if len(matches) < 2 or len(set(matches.values())) < len(matches):
        raise DataError(
            f"The stub {stub!r} needs a column for each occasion, such as {stub}1 and {stub}2, but matches "
            f"{list(matches) or 'none'}. {remedy}. The first columns are: {', '.join(columns[:12])}."
        )
    numbers = _unwrap_years(list(matches.values()), list(matches)) or list(matches.values())
    waves = dict(sorted(zip(numbers, matches, strict=True)))
    has_two_digits = all(re.search(r"(?<![\d.])\d\d$", column) for column in matches)
    if has_two_digits and max(b - a for a, b in pairwise(waves)) > 60:
        raise DataError(
            f"The suffixes of {format_list(matches)} may be years on both sides of 2000. {remedy}."
        )
    if times is not None and len(times) == len(waves):
        return waves
    for column in columns:
        if column in matches or column in keep or not column.casefold().startswith(stub.casefold()):
            continue
        suffix = column[len(stub) :].lstrip("_. ").casefold()
        if re.fullmatch(_BASELINE, suffix) and min(waves) > 0:
            waves = {0.0: column} | waves
        elif _is_wave_suffix(suffix, column[len(stub) :][:1] in ("_", ".", " "), waves):
            raise DataError(
                f"The stub {stub!r} does not match {column!r}, which may be another occasion. {remedy}, "
                "or name it in keep= if it is a covariate."
            )
    return waves


def _is_wave_suffix(suffix: str, is_separated: bool, wave_numbers: Collection[float]) -> bool:
    """Whether ``suffix`` denotes a wave: ``post``, ``fu2``, or ``24mo`` if 24 is not in ``wave_numbers``."""
    if re.fullmatch(rf"({_BASELINE}|{_WAVE_WORD})[_. ]?\d*", suffix):
        return is_separated or suffix.rstrip("0123456789") != "b"
    if re.fullmatch(rf"\d+(\.\d+)?[_. ]?({_TIME_UNIT})|\d+[_p]\d+", suffix):
        return True
    match = re.fullmatch(rf"({_TIME_UNIT})[_. ]?(\d+)", suffix)
    return match is not None and (is_separated or float(match[2]) not in wave_numbers)


def _list_sources(
    entry: str | Sequence[WaveSource], columns: list[str], may_use_labels: bool
) -> list[WaveSource]:
    """Expand a list or ranges. With ``may_use_labels``, numbers select the columns with numeric labels."""
    sources = (
        [source for word in split_names(entry) for source in _expand_word(word, columns)]
        if isinstance(entry, str)
        else list(entry)
    )
    labels: dict[object, str] = {float(column): column for column in columns if _CONSTANT.fullmatch(column)}
    if may_use_labels and labels and any(source in labels for source in sources):
        sources = [
            labels.get(source, str(source)) if isinstance(source, Real) else source for source in sources
        ]
    check_columns_exist(
        [source for source in sources if not isinstance(source, Real | None)], columns, "to_long"
    )
    return sources


def _expand_word(word: str, columns: list[str]) -> Sequence[WaveSource]:
    if word in columns:
        return [word]
    if _CONSTANT.fullmatch(word):
        return [_parse_constant(word)]
    if word == ".":
        return [None]
    first, dash, last = word.partition("-")
    check_columns_exist([first, last] if dash else [first], columns, "to_long")
    between = columns[columns.index(first) : columns.index(last) + 1]
    if _get_template(first) != _get_template(last):
        return between or [column for column in expand_range(first, last) if column in columns]
    # The numbers that differ between the endpoints vary, and the others are fixed: w1_phq9-w4_phq9.
    low, high = (list(map(float, _NUMBER.findall(name))) for name in (first, last))
    similar = {
        column: numbers
        for column in columns
        if _get_template(column) == _get_template(first)
        and len(numbers := list(map(float, _NUMBER.findall(column)))) == len(low)
        and all(n == a for n, a, b in zip(numbers, low, high, strict=False) if a == b)
    }
    if low < high:
        return sorted(
            (c for c, numbers in similar.items() if low <= numbers <= high), key=similar.__getitem__
        )
    return [column for column in between if column in similar] or expand_range(first, last)


def _align_waves(variables: dict[str, _Sources]) -> tuple[dict[str, list[WaveSource]], list[float] | None]:
    """Align stubs by wave number and lists by position. The numbers are as for `parse_wave_numbers`."""
    if not any(variables.values()):
        raise DataError("to_long needs the repeated variables, as in to_long(wide, 'y1-y4').")
    numbered = {
        name: list(sources) if isinstance(sources, dict) else parse_wave_numbers(sources)
        for name, sources in variables.items()
    }
    numbers = next(iter(numbered.values()))
    if stub_numbers := {n for sources in variables.values() if isinstance(sources, dict) for n in sources}:
        numbers = sorted(stub_numbers.union(numbers or ()))
    aligned: dict[str, list[WaveSource]] = {
        name: [sources.get(n) for n in numbers or ()] if isinstance(sources, dict) else sources
        for name, sources in variables.items()
    }
    wave_counts = {name: len(sources) for name, sources in aligned.items()}
    remedy = "List each with None (in text, a period) where it was not measured."
    if len(set(wave_counts.values())) > 1:
        raise DataError(
            f"The repeated variables differ in their numbers of occasions: {wave_counts}. {remedy}"
        )
    for name, variable_numbers in numbered.items():
        is_listed = isinstance(variables[name], list)
        if (
            is_listed
            and variable_numbers
            and numbers
            and variable_numbers != numbers
            and (variable_numbers[0], variable_numbers[-1]) == (numbers[0], numbers[-1])
        ):
            raise DataError(
                f"The waves of {name!r} are {variable_numbers}, but others are {numbers}. {remedy}"
            )
    return aligned, numbers
