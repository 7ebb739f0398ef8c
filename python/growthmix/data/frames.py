"""Conversion of any supported data frame to a pandas copy of the columns that a model uses."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals as nw

from growthmix.formula.tree import Span
from growthmix.support.errors import DataError
from growthmix.support.text import format_list, suggest_name


class DataSource:
    """The caller's data: a pandas frame, a dict of columns, or any frame that narwhals reads."""

    def __init__(self, data: Any) -> None:
        self._data: Any = data._data if isinstance(data, DataSource) else _convert_to_frame(data)
        self.column_names: list[Any] = list(self._data.columns)

    def require_column(self, name: str, role: str, span: Span | None = None) -> None:
        """Raise DataError if the column ``name`` is absent. ``span`` is its location in the formula."""
        if name in self.column_names:
            return
        message = f"The data have no column {name!r}{role}.{self._suggest_remedy(name)}"
        raise DataError(str(span.create_error(message)) if span else message)

    def _suggest_remedy(self, name: str) -> str:
        if isinstance(self._data, pd.DataFrame) and name in self._data.index.names:
            return " It is in the index: pass data.reset_index()."
        columns = [str(column) for column in self.column_names]
        wide_columns = [
            column for column in columns if re.fullmatch(rf"{re.escape(name)}[_.]?\w?\d+", column)
        ]
        if len(wide_columns) > 1:
            return (
                f" The columns {format_list(wide_columns)} look like wide data: reshape them with gm.to_long."
            )
        remedy = suggest_name(name, columns) or f" The columns are {format_list(columns)}."
        if sum(column[-1:].isdigit() for column in columns) > 2:
            remedy += " If the data are wide, with a column for each occasion, reshape them with gm.to_long."
        return remedy

    def select_columns(self, names: Iterable[str]) -> pd.DataFrame:
        """A copy of the columns in ``names`` that exist, with the caller's index and value labels."""
        present = [name for name in dict.fromkeys(names) if name in self.column_names]
        for name in present:
            if self.column_names.count(name) > 1:
                raise DataError(f"The data have more than one column called {name!r}. Rename or drop one.")
        labels = {}
        if isinstance(self._data, pd.DataFrame):
            columns, index = (
                {name: _decode_array(self._data[name].array) for name in present},
                self._data.index,
            )
            labels = self._data.attrs.get("value_labels", {})
        else:
            columns = {name: _convert_to_array(self._data.get_column(name)) for name in present}
            index = pd.RangeIndex(len(self._data))
        frame = pd.DataFrame({name: column.copy() for name, column in columns.items()}, index, copy=False)
        if labels:
            frame.attrs["value_labels"] = {name: dict(labels[name]) for name in present if name in labels}
        return frame


def _convert_to_frame(data: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        try:
            is_scalar_row = not any(pd.api.types.is_list_like(column) for column in data.values())
            return pd.DataFrame(dict(data), index=[0] if is_scalar_row else None)
        except (ValueError, TypeError) as error:
            raise DataError(f"The dict of columns is not a table: {error}.") from None
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            f"The data must be a pandas or polars frame or a dict of columns, not a {type(data).__name__}. "
            "To read a file, use gm.read."
        )
    return frame


def _decode_array(array: Any) -> Any:
    """An Arrow dictionary array as a Categorical with the dictionary's levels; any other array unchanged."""
    if isinstance(array.dtype, pd.ArrowDtype) and array.dtype.type is pd.CategoricalDtype.type:
        return array.__arrow_array__().to_pandas().array
    return array


def _convert_to_array(column: Any) -> Any:
    """A narwhals column as a pandas array, without pyarrow and without turning integers into floats."""
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_list(), categories=list(column.dtype.categories))
    if column.dtype == nw.Categorical and column.implementation.is_pyarrow():
        return column.to_native().to_pandas().array
    if column.dtype == nw.Categorical:
        column = column.cast(nw.String)
    if column.dtype.is_decimal() or column.dtype in (nw.Int128, nw.UInt128):
        return np.array(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_numpy()


def format_row(frame: pd.DataFrame, row: int) -> str:
    """The row at position ``row``, formatted for a message: its label, and its position if labels repeat."""
    index_label = frame.index[row : row + 1].tolist()[0]
    return f"row {index_label!r}" if frame.index.is_unique else f"row {index_label!r} (position {row})"
