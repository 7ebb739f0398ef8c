"""Subject ids: validation, and the grouping of rows by subject, independent of row order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from growthmix.data.columns import SPREADSHEET_ERROR, factorize_column, normalize_text
from growthmix.data.frames import format_row
from growthmix.formula import Spec
from growthmix.formula.values import Column, format_level, get_raw_values, is_missing
from growthmix.support.arrays import Bools, Floats, Ints
from growthmix.support.errors import DataError


@dataclass(frozen=True)
class SubjectIndex:
    """The grouping of rows by subject.

    Attributes
    ----------
    codes : ndarray
        Each row's index into ``ids``, or -1 if its id is missing.
    ids : Index
        The distinct ids, sorted.
    appearance_order : ndarray
        The indices into ``ids``, in order of first occurrence.
    """

    codes: Ints
    ids: pd.Index[Any]
    appearance_order: Ints

    def format_subject(self, row: int) -> str:
        """The subject of ``row``, formatted for a message."""
        return f"subject {self.ids[self.codes[row : row + 1]].tolist()[0]!r}"

    def count_rows(self, rows: Bools) -> Ints:
        """For each subject, the number of rows in the mask ``rows``."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.ids) + 1)[1:]

    def expand_row_mask(self, rows: Bools) -> Bools:
        """The mask of all rows of the subjects who have a row in the mask ``rows``."""
        return np.asarray(np.append(self.count_rows(rows) > 0, False)[self.codes])

    def sort_rows(self, rows: Ints, keys: Floats | Ints) -> Ints:
        """``rows``, stably sorted by subject and then by ``keys``, which has a value for each of them."""
        codes = self.codes[rows]
        if ((codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & (keys[1:] >= keys[:-1]))).all():
            return rows
        ranks, distinct = pd.factorize(keys, sort=True)
        return rows[np.argsort(codes * len(distinct) + ranks, kind="stable")]

    def get_subject_values(self, column: Column) -> Floats:
        """Each subject's last non-missing value of ``column`` (the code, for a factor), or NaN."""
        values = np.full(len(self.ids) + 1, np.nan)
        present = ~is_missing(column)
        values[self.codes[present]] = get_raw_values(column)[present]
        return values[:-1]

    def find_varying_rows(self, column: Column) -> Bools:
        """The mask of rows whose value of ``column`` differs from the subject's last non-missing value."""
        reference = np.append(self.get_subject_values(column), np.nan)[self.codes]
        differs: Bools = np.abs(get_raw_values(column) - reference) > 1e-12 * np.abs(reference)
        return differs & ~is_missing(column)


def find_subjects(frame: pd.DataFrame, *id_columns: str) -> SubjectIndex:
    """Group the rows by ``id_columns``. Several columns give a MultiIndex of ids."""
    parts = [_factorize_ids(frame, name) for name in id_columns]
    if len(parts) == 1:
        return parts[0]
    column_codes = np.column_stack([part.codes for part in parts])
    has_id, codes = (column_codes >= 0).all(axis=1), np.zeros(len(frame), np.int64)
    for part in parts:
        keys = (codes * len(part.ids) + part.codes)[has_id]
        _, first_rows, codes[has_id] = np.unique(keys, return_index=True, return_inverse=True)
    levels = [part.ids[part.codes[has_id][first_rows]] for part in parts]
    return SubjectIndex(
        np.where(has_id, codes, -1), pd.MultiIndex.from_arrays(levels), np.argsort(first_rows)
    )


def build_id_index(frame: pd.DataFrame, id_columns: Sequence[str]) -> pd.Index[Any]:
    """The id of each row, comparable with `SubjectIndex.ids`."""
    if len(id_columns) == 1:
        index: pd.Index[Any] = pd.Index(frame[id_columns[0]])
        return index
    return pd.MultiIndex.from_frame(frame[list(id_columns)])


def match_ids(ids: pd.Index[Any], reference: pd.Index[Any]) -> Ints:
    """The index of each of ``ids`` in ``reference``, or -1. Two spellings of one id raise DataError."""
    indices = np.asarray(reference.get_indexer(ids), dtype=np.int64)
    for level, name in enumerate(reference.names if (indices < 0).any() else []):
        values = [value for index in (ids, reference) for value in index.unique(level).dropna().tolist()]
        _check_id_variants(list(dict.fromkeys(values)), name)
    return indices


def check_grouping_column(frame: pd.DataFrame, spec: Spec) -> None:
    """Refuse a random term that groups by the outer column of a composite id, such as the site."""
    *outer_columns, inner_column = spec.id_columns
    if (
        spec.id != "id"
        and spec.id in outer_columns
        and frame[spec.id].nunique() < frame[inner_column].nunique()
    ):
        raise DataError(
            f"The random term groups by {spec.id!r}, but with id={list(spec.id_columns)} the random effects "
            f"belong to each combination of those columns. Group by {inner_column!r}, or list {spec.id!r} "
            "last. For subjects within clusters, cluster= corrects the standard errors."
        )


def _factorize_ids(frame: pd.DataFrame, name: str) -> SubjectIndex:
    series = frame[name]
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iu":
        values = series.to_numpy()
        if (values[1:] >= values[:-1]).all():
            is_first = np.append(True, values[1:] != values[:-1])
            ids = pd.Index(values[is_first], name=name)
            return SubjectIndex(np.cumsum(is_first) - 1, ids, np.arange(len(ids)))
    codes, ids = factorize_column(series, name)
    plain_ids = ids.astype(ids.categories.dtype) if isinstance(ids, pd.CategoricalIndex) else ids
    _check_float_ids(frame, name, codes, plain_ids)
    order = _sort_ids(plain_ids)
    if plain_ids.dtype.kind in "OU":
        order = order[~np.array([_is_missing_id(value) for value in plain_ids.tolist()], np.bool_)[order]]
        _check_id_variants(plain_ids[np.sort(order)].tolist(), name)
    rank = np.full(len(ids) + 1, -1)
    rank[order] = np.arange(len(order))
    return SubjectIndex(rank[codes], ids[order].rename(name), rank[rank >= 0])


def _sort_ids(ids: pd.Index[Any]) -> Ints:
    try:
        return ids.argsort()
    except TypeError:  # mixed numbers and strings
        return np.argsort([repr(value) for value in ids])


def _is_missing_id(value: object) -> bool:
    """Whether ``value`` is blank, a spreadsheet error, or a missing value converted to a string."""
    return isinstance(value, str) and (
        value.strip() in ("", "nan", "NaN", "<NA>") or SPREADSHEET_ERROR.fullmatch(value) is not None
    )


def _check_id_variants(distinct_ids: list[Any], name: Hashable) -> None:
    """Refuse ids that differ only in type, letter case, surrounding whitespace or a trailing ".0"."""
    numeric_ids = {format_level(value) for value in distinct_ids if not isinstance(value, str)}
    ids_by_key: dict[str, Any] = {}
    for value in distinct_ids:
        key = normalize_text(format_level(value))
        if key.endswith(".0") and key[:-2].isdecimal():
            key = key[:-2]
        if key.lstrip("0") in numeric_ids:  # conversion to a number removes leading zeros
            key = key.lstrip("0")
        if (other := ids_by_key.setdefault(key, value)) is not value:
            is_text = isinstance(value, str) and isinstance(other, str) and ".0" not in value + other
            column = f"data[{name!r}]"
            conversion = f"{column}.str.strip().str.upper()" if is_text else f"pd.to_numeric({column})"
            raise DataError(
                f"The column {name!r} has both {other!r} and {value!r}, which differ only in type, "
                f"letter case or whitespace. If they are the same id, convert them: {column} = {conversion}. "
                f"If they are different ids, renumber them: {column} = pd.factorize({column})[0]."
            )


def _check_float_ids(frame: pd.DataFrame, name: str, codes: Ints, ids: pd.Index[Any]) -> None:
    """Refuse floating-point ids above the largest integer that their type represents exactly."""
    if ids.dtype == object:
        ids = pd.Index([value if isinstance(value, float) else 0.0 for value in ids], dtype=np.float64)
    if ids.dtype.kind != "f":
        return
    values = ids.to_numpy(dtype=np.float64)
    is_inexact = np.abs(values) >= (2**24 if getattr(ids.dtype, "itemsize", 8) == 4 else 2**53)
    if is_inexact.any():
        code = int(np.argmax(is_inexact))
        raise DataError(
            f"The column {name!r} holds ids as floating-point numbers, and {values[code]:.0f} in "
            f"{format_row(frame, int(np.argmax(codes == code)))} is too long to be exact, so different ids "
            "may have merged. Export the ids from their source as text or integers, and read them with "
            f"gm.read or dtype={{{name!r}: str}}."
        )
