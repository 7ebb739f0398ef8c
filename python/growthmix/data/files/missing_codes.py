"""Applies the option ``na`` to typed columns, for every file format."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from growthmix.data.columns import normalize_text
from growthmix.data.files.options import ReadOptions

type ValueLabels = dict[Any, str]

_NUMERIC_CODE = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")
_OCCASION_NAMES = ("time", "timepoint", "wave", "visit", "occasion")


def apply_missing_codes(
    frame: pd.DataFrame, options: ReadOptions, value_labels: Mapping[str, ValueLabels]
) -> pd.DataFrame:
    """A copy of ``frame`` in which values that match ``na``, directly or by value label, are missing."""
    subject_ids = next(
        (frame[name] for name in [*options.id, *frame] if name in frame and options.is_id(name)), None
    )
    columns = {}
    for name in map(str, frame):
        column, codes = frame[name], options.get_missing_codes(name)
        if codes and column.dtype.kind not in "bmM":
            numbers = [float(code) for code in codes if _NUMERIC_CODE.fullmatch(code)]
            if not isinstance(options.na, Mapping) and _is_time_column(column, subject_ids, options):
                numbers = [
                    number for number in numbers if not _is_valid_time(number, column, numbers, subject_ids)
                ]
            # A fractional code differs from its literal once it has been stored in single precision.
            numbers += [float(np.float32(number)) for number in numbers if not number.is_integer()]
            labelled = [
                code
                for code, label in value_labels.get(name, {}).items()
                if normalize_text(label) in map(normalize_text, codes)
            ]
            is_numeric = pd.api.types.is_numeric_dtype(column)
            column = column.mask(column.isin([*numbers, *labelled, *(() if is_numeric else codes)]))
        columns[name] = _downcast_to_integer(column)
    return pd.DataFrame(columns, copy=False)


def _is_time_column(column: pd.Series, subject_ids: pd.Series | None, options: ReadOptions) -> bool:
    """Whether ``column`` holds times. A name such as ``age`` also fits a baseline covariate."""
    name = str(column.name)
    if column.dtype.kind not in "iuf" or not options.may_be_time(name):
        return False
    if name == options.time or name.lower() in _OCCASION_NAMES:
        return True
    if subject_ids is None:
        return options.is_time(name)
    value_counts = column.groupby(subject_ids).agg(["nunique", "count"]).query("count > 1")
    return bool((value_counts["nunique"] == value_counts["count"]).mean() > 0.5)


def _is_valid_time(code: float, times: pd.Series, codes: list[float], subject_ids: pd.Series | None) -> bool:
    """Whether ``code`` is within one range of the other times, or is a time of at least half the subjects."""
    other_times = times[~times.isin(codes)].astype(float)
    low, high = other_times.min(), other_times.max()
    if low == high or other_times.count() == 0:
        return code >= 0
    if 2 * low - high <= code <= 2 * high - low:
        return code >= 0 or bool(low < 0)
    subject_count = other_times.value_counts().max() if subject_ids is None else subject_ids.nunique()
    return code >= 0 and bool(2 * (times == code).sum() >= subject_count)


def _downcast_to_integer(column: pd.Series) -> pd.Series:
    """A complete float column as int64, if every value is an integer that its dtype represents exactly."""
    if column.dtype not in (np.float32, np.float64):
        return column
    values = column.to_numpy()
    is_exact = (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (values == np.rint(values))
    return column.astype(np.int64) if is_exact.all() else column
