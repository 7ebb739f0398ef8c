"""Conversion of a column of any dtype to floats or a Factor, with its missing-value codes applied."""

import datetime
import re
import unicodedata
from typing import Any, Literal

import numpy as np
import pandas as pd

from growthmix.data.frames import format_row
from growthmix.formula.options import MissingCodes
from growthmix.formula.values import Column, Factor, as_factor, format_level, get_level_sort_key
from growthmix.support.arrays import Floats
from growthmix.support.errors import DataError

# number: must be numeric. factor: must be levels. labels: numbers stay numbers, and any text is levels.
# auto: as labels, but a text column whose values are mostly numbers is an error.
ResolvedKind = Literal["number", "factor"]
ColumnKind = ResolvedKind | Literal["labels", "auto"]

UNAMBIGUOUS_MISSING_STRINGS = frozenset({"", "NA", "."})
MISSING_STRINGS = UNAMBIGUOUS_MISSING_STRINGS | {
    "na",
    "N/A",
    "n/a",
    "#N/A",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "#NULL!",
    "<NA>",
}

# Spreadsheet errors in any locale: #REF!, #DIV/0!, #NAME?, #¡VALOR!, #N/A, Err:502, and an overflowed cell.
SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?[^\W\d][\w/]*[!?]|#N[/.]?[ADV]|#GETTING_DATA|Err:\d{3}|#{3,}", re.IGNORECASE
)

_NUMBER_PATTERN = re.compile(r"\s*[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf)\s*", re.IGNORECASE | re.ASCII)
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{2,4}")
_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, np.datetime64, np.timedelta64)


def read_column(frame: pd.DataFrame, name: str, kind: ColumnKind, codes: MissingCodes = ()) -> Column:
    """The column ``name`` as floats or a Factor, with ``codes`` missing. It may be a view of ``frame``."""
    series = frame[name]
    if series.dtype.kind in "fiub":
        column: Column = _read_numeric_column(series, codes)
    else:
        column = _read_object_column(frame, name, kind, codes)
    if isinstance(column, Factor):
        return column
    if series.dtype.kind not in "iub" and np.isinf(column).any():
        row = int(np.argmax(np.isinf(column)))
        raise DataError(
            f"The column {name!r} is infinite ({column[row]}) in {format_row(frame, row)}. "
            "Correct the value, or make it missing."
        )
    return as_factor(column) if kind == "factor" else column


def _read_numeric_column(series: pd.Series[Any], codes: MissingCodes) -> Floats:
    if isinstance(series.dtype, np.dtype):
        values = np.asarray(series.to_numpy(), dtype=np.float64)
    else:
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
    if not codes:
        return values
    numeric_codes = _parse_numbers(codes)
    is_float32 = getattr(series.dtype, "itemsize", 8) == 4 and series.dtype.kind == "f"
    with np.errstate(over="ignore"):  # 99.9 keeps its float32 rounding error in a column converted to float64
        float32_codes = numeric_codes[is_float32 | (numeric_codes % 1 != 0)].astype(np.float32)
    return np.where(np.isin(values, np.append(numeric_codes, float32_codes)), np.nan, values)


def _parse_numbers(texts: Any) -> Floats:
    """Each of ``texts`` parsed as a number, or NaN if it is not one."""
    return np.array([float(text) if _NUMBER_PATTERN.fullmatch(text) else np.nan for text in map(str, texts)])


def _read_object_column(frame: pd.DataFrame, name: str, kind: ColumnKind, codes: MissingCodes) -> Column:
    """Convert a string, categorical or object column by parsing each distinct value once."""
    series = frame[name]
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    value_indices, distinct = factorize_column(series, name, sort=is_categorical)
    values = distinct.tolist()
    if kind in ("number", "auto") and values and isinstance(values[0], _TEMPORAL_TYPES):
        raise _create_date_error(name, values[0])
    labels = [format_level(value).strip() for value in values]
    numbers = _parse_numbers(int(value) if isinstance(value, bool | np.bool_) else value for value in values)
    missing_labels = {"", *(format_level(code).strip() for code in codes)}
    is_code = np.array([text in missing_labels for text in labels], dtype=np.bool_) | np.isin(
        numbers, _parse_numbers(codes)
    )
    is_text = np.isnan(numbers) & ~is_code
    has_no_strings = not is_categorical and not any(isinstance(value, str) for value in values)
    had_text_codes = bool((np.isnan(numbers) & is_code).any()) and not is_categorical
    if not is_text.any() and (kind == "number" or has_no_strings or (kind == "auto" and had_text_codes)):
        return np.asarray(np.append(np.where(is_code, np.nan, numbers), np.nan)[value_indices])
    levels = list(dict.fromkeys(level for level, drop in zip(labels, is_code, strict=True) if not drop))
    factor = Factor(value_indices, tuple(labels)).recode(
        levels if is_categorical else sorted(levels, key=get_level_sort_key)
    )
    if kind == "number" or (kind == "auto" and not is_categorical):
        _check_numeric_text(frame, name, factor, must_be_numbers=kind == "number")
    return factor


def factorize_column(series: pd.Series[Any], name: str, sort: bool = False) -> tuple[Any, pd.Index[Any]]:
    try:
        return pd.factorize(series, sort=sort)
    except TypeError, NotImplementedError:
        raise DataError(
            f"The column {name!r} holds lists or other objects. Give one scalar in each row."
        ) from None


def normalize_text(text: str) -> str:
    """``text`` in NFKC form and case-folded, without invisible characters or surrounding whitespace."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return text.strip().casefold()


def _check_numeric_text(frame: pd.DataFrame, name: str, factor: Factor, must_be_numbers: bool) -> None:
    """Raise DataError for text if ``must_be_numbers``, or if most values of ``factor`` are numbers."""
    counts = factor.count_levels()
    is_number_like = ~np.isnan(_parse_numbers(level.replace(",", ".") for level in factor.levels))
    is_text = np.isnan(_parse_numbers(factor.levels))
    if factor.levels and all(map(_DATE_PATTERN.fullmatch, factor.levels)):
        raise _create_date_error(name, factor.levels[0])
    if not must_be_numbers and (
        2 * counts[is_number_like].sum() <= counts.sum() and is_number_like.sum() < 10
    ):
        return
    factor_hint = f"If its values are categories, write factor({name})."
    if not is_text.any():
        if len(factor.levels) <= 2:  # a binary factor and its numeric values give the same fit
            return
        raise DataError(
            f"The column {name!r} holds numbers stored as text, such as {factor.levels[0]!r}. "
            f"Convert it with pd.to_numeric. {factor_hint}"
        )
    row = int(np.argmax(np.append(is_text, False)[factor.codes]))
    value = factor.levels[factor.codes[row]]
    remedy = f"If that means missing, pass na={{{name!r}: [{value!r}]}}; otherwise correct it."
    if isinstance(frame[name].dtype, pd.CategoricalDtype) and np.count_nonzero(is_text & (counts > 0)) > 1:
        remedy = (
            "If the categories are a file's value labels, read its numeric codes with "
            "gm.read(..., labels=False), or --no-labels. Otherwise map each category to a score: "
            f"data[{name!r}].map({{{value!r}: 1, ...}})."
        )
    if is_number_like[factor.codes[row]]:
        remedy = "If the comma is a decimal mark, read the file with decimal=','."
    raise DataError(
        f"The column {name!r} should be numeric, but has the text {value!r} in {format_row(frame, row)}. "
        + remedy
        + ("" if must_be_numbers else f" {factor_hint}")
    )


def _create_date_error(name: str, example: object) -> DataError:
    column = f"data[{name!r}]"
    if isinstance(example, datetime.timedelta | np.timedelta64):
        return DataError(
            f"The column {name!r} holds durations. Give it a unit, such as days: "
            f"{column} = {column} / pd.Timedelta(days=1)"
        )
    return DataError(
        f"The column {name!r} holds dates, such as {example}. Give it an origin and a unit, such as years "
        f"since the first date: dates = pd.to_datetime({column}); "
        f"{column} = (dates - dates.min()) / pd.Timedelta(days=365.25)"
    )
