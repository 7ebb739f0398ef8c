"""The values of expressions: numbers (NaN where missing), factors, strings and tuples of constants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from growthmix.support.arrays import Bools, Floats, Ints

TermState = dict[str, Any]  # the constants that a call estimated from the analysed rows, as JSON values


class ArgumentError(Exception):
    """A function received an invalid argument. The evaluator adds the span in the formula."""


@dataclass(frozen=True)
class Factor:
    """Indices into ``levels``, -1 where missing. If ``logical``, it also converts to the numbers 0 and 1."""

    codes: Ints
    levels: tuple[str, ...]
    logical: bool = False

    def __getitem__(self, rows: Ints) -> Factor:
        return Factor(self.codes[rows], self.levels, self.logical)

    def recode(self, levels: Sequence[str]) -> Factor:
        """The same values, coded by ``levels``. A value that is not in ``levels`` becomes missing."""
        level_codes = {level: code for code, level in enumerate(levels)}
        code_map = np.array([*(level_codes.get(level, -1) for level in self.levels), -1], dtype=np.int64)
        return Factor(code_map[self.codes], tuple(levels))

    def count_levels(self) -> Ints:
        """The number of rows that have each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def get_used_levels(self) -> list[str]:
        return [level for level, count in zip(self.levels, self.count_levels(), strict=True) if count]


Column = Floats | Factor
LOGICAL_LEVELS = ("FALSE", "TRUE")


def format_level(value: object) -> str:
    """Format ``value`` as a factor level: 2.0 is '2', and True is 'TRUE'."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else f"{number:.15g}"
    return str(value)


def get_level_sort_key(level: str) -> tuple[str, str]:
    """The sort key of a text level. As in R under an English locale, case only breaks ties."""
    return level.casefold(), level.swapcase()


def is_missing(column: Column) -> Bools:
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def get_raw_values(column: Column) -> Floats | Ints:
    """A numeric column's values or a factor's codes, for comparing and sorting."""
    return column.codes if isinstance(column, Factor) else column


def replace_values(column: Column, rows: Ints, raw_values: Floats | Ints) -> Column:
    """A copy of ``column`` with ``raw_values``, which are numbers or a factor's codes, at ``rows``."""
    values: Any = get_raw_values(column).copy()
    values[rows] = raw_values
    return Factor(values, column.levels, column.logical) if isinstance(column, Factor) else values


def create_logical(is_true: Any, missing: Any) -> Factor:
    return Factor(np.where(missing, -1, is_true).astype(np.int64), LOGICAL_LEVELS, logical=True)


def is_logical(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, Factor) and value.logical)


def as_numbers(value: Any, allow_matrix: bool = False) -> Floats:
    if isinstance(value, Factor) and value.logical:
        return np.where(value.codes < 0, np.nan, value.codes)
    if isinstance(value, Factor | str):
        raise ArgumentError("it needs numbers, but was given text or a factor")
    if isinstance(value, tuple):
        raise ArgumentError("it needs a column or one number, but was given a list")
    numbers = np.asarray(value, dtype=np.float64)
    if numbers.ndim > 1 and not allow_matrix:
        raise ArgumentError("it needs one column, but was given a basis of several")
    return numbers


def as_factor(value: Any) -> Factor:
    if isinstance(value, Factor):
        return value
    if isinstance(value, str):
        return Factor(np.zeros((), dtype=np.int64), (value,))
    if isinstance(value, bool):
        return create_logical(value, False)
    numbers = as_numbers(value)
    codes, unique_values = pd.factorize(numbers.ravel(), sort=True)
    labels = tuple(format_level(number) for number in unique_values.tolist())
    return Factor(codes.reshape(numbers.shape), labels).recode(list(dict.fromkeys(labels)))


def as_list(value: Any) -> tuple[Any, ...]:
    """The items of ``c(...)``, or a single constant as a tuple of length 1."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, str | bool):
        return (value,)
    number = as_numbers(value)
    if number.ndim:
        raise ArgumentError("each item must be one number, not a column")
    return (float(number),)


def as_constant(value: Any, name: str) -> float:
    number = as_numbers(value)
    if number.ndim or not np.isfinite(number):
        raise ArgumentError(f"{name} must be one finite number")
    return float(number)


def as_positive_integer(value: Any, name: str, maximum: int) -> int:
    number = as_constant(value, name)
    if not number.is_integer() or not 1 <= number <= maximum:
        raise ArgumentError(f"{name} must be a whole number from 1 to {maximum}, not {format_level(number)}")
    return int(number)


def as_boolean(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{name} must be TRUE or FALSE")
    return value
