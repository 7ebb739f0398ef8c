"""Data frames in a saved fit. Each column states its type, so that ids and levels are restored exactly."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from growthmix.storage.arrays import SchemaError, encode_array, require_valid
from growthmix.storage.schema import ColumnRecord, TableRecord
from growthmix.support.errors import DataError

_INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NULLABLE_TYPES: dict[str, Any] = {
    "bool": "boolean",
    **{name: name.replace("int", "Int").replace("u", "U") for name in _INTEGER_TYPES},
}
_FLOAT_TYPES = ("float16", "float32", "float64")
_TIME_TYPES = [f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in ("s", "ms", "us", "ns")]


def _encode_column(column: pd.Series[Any] | pd.Index[Any]) -> ColumnRecord:
    name = None if column.name is None else str(column.name)
    if isinstance(values := column.array, pd.Categorical):
        levels = _encode_column(values.categories)
        return ColumnRecord(name, "category", values.codes.tolist(), levels, bool(values.ordered))
    return ColumnRecord(name, *_encode_values(pd.Series(column)))


def _encode_values(column: pd.Series[Any]) -> tuple[str, list[Any]]:
    """Return the stored type of a column, and its cells as JSON values."""
    dtype = str(getattr(column.dtype, "numpy_dtype", column.dtype))
    if dtype in _FLOAT_TYPES:
        return dtype, encode_array(column.to_numpy(dtype=np.float64, na_value=np.nan))
    if dtype in _TIME_TYPES and getattr(column.dtype, "tz", None) is None:
        return dtype, column.to_numpy(dtype=dtype).view(np.int64).tolist()
    cells = column.astype(object).where(column.notna(), None).tolist()
    if dtype in _NULLABLE_TYPES:
        return dtype, cells
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types == {Decimal}:
        return "decimal", [None if cell is None else str(cell) for cell in cells]
    if unsupported_types := cell_types - {str, int, float, bool}:
        raise DataError(
            f"{'The index' if column.name is None else repr(column.name)} has values of the type "
            f"{unsupported_types.pop().__name__}, which cannot be saved. Convert them to text or numbers "
            "and refit, or save the fit without its data."
        )
    return "text" if cell_types == {str} else "mixed", cells


def _decode_column(record: ColumnRecord, path: str) -> pd.Series[Any]:
    try:
        values = _decode_values(record, path)
        return pd.Series(values, name=record.name, dtype=values.dtype)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise SchemaError(f"{path} has a column {record.name!r} that is not {record.type}: {error}") from None


def _decode_values(record: ColumnRecord, path: str) -> Any:
    dtype = record.type
    cells: list[Any] = record.values
    if dtype in _FLOAT_TYPES:
        return np.array(cells, dtype=np.float64).astype(dtype)
    if dtype == "category" and record.levels:
        levels = pd.Index(_decode_column(record.levels, path).array)
        return pd.Categorical.from_codes(cells, levels, record.ordered)
    if dtype in _TIME_TYPES:
        return np.array(cells, dtype=np.int64).view(dtype)
    if dtype in _NULLABLE_TYPES:
        return pd.array(cells, dtype=_NULLABLE_TYPES[dtype]) if None in cells else np.array(cells, dtype)
    if dtype == "decimal":
        cells = [None if cell is None else Decimal(cell) for cell in cells]
    require_valid(dtype in ("text", "mixed", "decimal"), path, f"has a column of the unknown type {dtype!r}")
    return pd.Series(cells) if dtype == "text" else np.array(cells, dtype=object)


def encode_table(frame: pd.DataFrame) -> TableRecord:
    index = frame.index
    is_default = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
    level_count = 0 if is_default and not index.name else index.nlevels
    return TableRecord(
        index=[_encode_column(index.get_level_values(level)) for level in range(level_count)],
        columns=[_encode_column(column) for _, column in frame.items()],
    )


def decode_table(record: TableRecord, path: str) -> pd.DataFrame:
    index, columns = ([_decode_column(c, path) for c in part] for part in (record.index, record.columns))
    require_valid(len(set(map(len, index + columns))) == 1, path, "should have columns of one length")
    frame = pd.DataFrame({column.name: column for column in columns})
    require_valid(frame.shape[1] == len(columns), path, "should have unique column names")
    if index:
        frame.index = pd.Index(index[0]) if len(index) == 1 else pd.MultiIndex.from_arrays(index)
    return frame


def check_table(frame: pd.DataFrame, path: str, index_name: str, **dtype_kinds: str) -> pd.DataFrame:
    """Return ``frame``, after checking its index's name and the NumPy dtype kinds of some columns."""
    require_valid(frame.index.name == index_name, path, f"should be indexed by {index_name}")
    for name, kind in dtype_kinds.items():
        valid = name in frame and frame[name].dtype.kind == kind
        require_valid(valid, f"{path}.{name}", "is missing or has another type")
    return frame
