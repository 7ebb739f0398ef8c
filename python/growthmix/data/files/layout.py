"""Locates the header row of a table, and determines the column names."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from growthmix.data.columns import MISSING_STRINGS
from growthmix.data.files.cells import NUMBER_LIKE, SAMPLE_ROW_COUNT, format_cell
from growthmix.data.files.options import ReadOptions, is_id_name
from growthmix.support.errors import DataError, DataWarning

_MAX_TITLE_ROWS = 30

type SampleRows = dict[int, list[str]]


def sample_rows(rows: Iterable[Sequence[object]], skipped_rows: set[int]) -> SampleRows:
    """The text of the first non-empty rows, by zero-based line index."""
    formatted = ((i, list(map(format_cell, row))) for i, row in enumerate(rows) if i not in skipped_rows)
    return dict(islice(((i, row) for i, row in formatted if any(row)), SAMPLE_ROW_COUNT))


def find_layout(rows: SampleRows, options: ReadOptions) -> tuple[list[str], int]:
    """The column names ("" for an unnamed column), and the index of the first line after the header."""
    if not rows:
        raise DataError(f"{options.file_name} is empty. Export the data again.")
    header_index = None if options.header is False else _find_header(rows, options)
    start = 0 if header_index is None else header_index + 1
    body = [row for i, row in rows.items() if i >= start]
    if not body:
        raise DataError(f"{options.file_name} has column names but no data. Export the data again.")
    names = [] if header_index is None else rows[header_index]
    filled_width = max(j + 1 for row in [names, *body] for j, cell in enumerate(row) if cell)
    modal_width = Counter(map(len, body)).most_common(1)[0][0]
    min_width = min(filled_width, modal_width)
    if options.names and not min_width <= len(options.names) <= modal_width:
        raise DataError(
            f"names= has {len(options.names)} names, but {options.file_name} has {modal_width} columns. "
            "Give one name for each column."
        )
    if not (names := options.names or names):
        names = [f"V{j + 1}" for j in range(min_width)]
        if options.header is None:
            message = t"{options.file_name} has no header, so its columns are V1 to {names[-1]}. Give names=."
            warnings.warn(DataWarning(message, code="no-header"), stacklevel=4)
    padding = max(map(len, body)) - len(names) if filled_width <= len(names) else 0
    return [*names, *[""] * padding], start


def label_columns(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Set the column names, and drop the empty rows and the empty unnamed columns."""
    is_filled = (cells.notna() & cells.ne("")).to_numpy()
    cells = cells.set_axis([name or f"V{j + 1}" for j, name in enumerate(names)], axis=1)
    rows = np.flatnonzero(is_filled.any(axis=1))
    columns = np.flatnonzero(is_filled.any(axis=0) | list(map(bool, names)))
    return cells.take(rows).take(columns, axis=1)


def _is_data_cell(cell: str) -> bool:
    return bool(cell) and (cell in MISSING_STRINGS or NUMBER_LIKE.fullmatch(cell) is not None)


def _find_header(rows: SampleRows, options: ReadOptions) -> int | None:
    """The index of the non-numeric row with the most cells above the data. Earlier rows are titles."""
    cell_counts = {i: sum(map(bool, row)) for i, row in rows.items()}
    width = max(cell_counts.values())
    candidates = [i for i in islice(rows, _MAX_TITLE_ROWS) if 2 * cell_counts[i] > width] or [min(rows)]
    numeric = [i for i in candidates if any(map(_is_data_cell, rows[i]))]
    first = next((i for i in numeric if cell_counts[i] >= min(3, width)), None)
    if first is None:
        return max(candidates, key=lambda i: (i not in numeric, cell_counts[i]))
    if any(cell.lower() == "id" or cell in options.id for cell in rows[first]):
        return first
    above = max(
        (i for i in candidates if i < first and i not in numeric), key=cell_counts.__getitem__, default=None
    )
    if above is not None and cell_counts[above] >= min(3, width):
        return above
    if _is_numeric_header(first, rows, options.names):
        return first
    return first if above is None and options.header else above


def _is_numeric_header(row_index: int, rows: SampleRows, names: list[str]) -> bool:
    """Whether a row such as ``child,2001,2002`` is a header: it has a word above a numeric column."""
    words = {j: cell for j, cell in enumerate(rows[row_index]) if cell and not _is_data_cell(cell)}
    if names:
        return any(words.get(j, "").lower() == name.lower() for j, name in enumerate(names))
    body = [row for i, row in rows.items() if i > row_index]
    columns = ([row[j] for row in body if j < len(row) and row[j]] for j in words)
    return any(map(is_id_name, words.values())) or any(c and all(map(_is_data_cell, c)) for c in columns)
