"""Reads a worksheet of an Excel workbook, keeping the types of its cells."""

import datetime
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import numpy as np
import pandas as pd

from growthmix.data.files.cells import UncalculatedFormula, convert_table
from growthmix.data.files.layout import find_layout, label_columns, sample_rows
from growthmix.data.files.options import ReadOptions
from growthmix.support.errors import DataError, GrowthMixError
from growthmix.support.extras import import_optional

# The row slice and the column slice of a merged range.
type CellRange = tuple[slice, slice]


class _ZeroPaddedInteger(int):
    """An integer with a number format such as 0000. As an id or as text it keeps its leading zeros."""

    width: int

    def __str__(self) -> str:
        return f"{int(self):0{self.width}}"


def read_workbook(path: Path, sheet: str | int | None, options: ReadOptions) -> pd.DataFrame:
    """Read the worksheet ``sheet``, by default the only visible one that contains a table."""
    openpyxl = import_optional("openpyxl", "files", "Reading a workbook")
    try:
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.filterwarnings("ignore", module="openpyxl")  # about unsupported styles
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as workbook:
                worksheet = _select_worksheet(workbook.worksheets, sheet, path)
                rows = [list(map(_get_cell_value, row)) for row in worksheet.iter_rows()]
                grid = np.full((len(rows), max(map(len, rows), default=0)), None)
                for row_index, row in enumerate(rows):
                    grid[row_index, : len(row)] = row
                merged_ranges = _scan_worksheet_xml(worksheet, grid, openpyxl.utils.range_boundaries)
    except GrowthMixError:
        raise
    except Exception as error:  # A corrupt workbook fails in zipfile, the XML parser or openpyxl.
        raise DataError(f"{path.name} cannot be read as a workbook ({error}). Save it again.") from error
    # Ranges are filled horizontally only below the header, or a merged title would be taken for one.
    for row_slice, column_slice in merged_ranges:
        grid[row_slice, column_slice][:, :1] = grid[row_slice, column_slice][:1, :1]
    skipped_rows = options.get_skipped_rows()
    names, start = find_layout(sample_rows(grid.tolist(), skipped_rows), options)
    for row_slice, column_slice in merged_ranges:
        grid[row_slice, column_slice] = grid[row_slice, column_slice][:, :1]
    cells = pd.DataFrame(grid, dtype=object).iloc[start:].drop(index=list(skipped_rows), errors="ignore")
    return convert_table(label_columns(cells, names + [""] * (grid.shape[1] - len(names))), options)


def _select_worksheet(worksheets: list[Any], sheet: str | int | None, path: Path) -> Any:
    for worksheet in worksheets:
        worksheet.reset_dimensions()  # Some writers store wrong dimensions, which would truncate the table.
    if sheet is None:
        matches = [w for w in worksheets if w.sheet_state == "visible" and _contains_table(w)] or worksheets
    else:
        matches = [w for w in worksheets if w.title == sheet] or [
            w for position, w in enumerate(worksheets, 1) if str(position) == str(sheet)
        ]
    if len(matches) == 1:
        return matches[0]
    titles = ", ".join(repr(worksheet.title) for worksheet in matches or worksheets)
    reason = "has several sheets" if matches else f"has no sheet {sheet!r}"
    raise DataError(f"{path.name} {reason}. Give sheet= one of: {titles}.")


def _contains_table(worksheet: Any) -> bool:
    rows = (
        [str(v) for v in row if v is not None] for row in worksheet.iter_rows(max_row=50, values_only=True)
    )
    return sum(len(row) > 1 and any(text[:1].isdigit() for text in row) for row in rows) > 1


def _get_cell_value(cell: Any) -> object:
    value = cell.value
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if type(value) is int and cell.number_format.startswith("00") and not cell.number_format.strip("0"):
        value = _ZeroPaddedInteger(value)
        value.width = len(cell.number_format)
    return value


def _scan_worksheet_xml(worksheet: Any, grid: np.ndarray, parse_range: Any) -> list[CellRange]:
    """Mark the formulas without a cached value in ``grid``, and return the merged ranges.

    openpyxl's streaming reader reports neither, and its other reader allocates every empty cell.
    """
    merged_ranges, has_formula = [], False
    with worksheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                left, top, right, bottom = parse_range(element.get("ref"))
                merged_ranges.append((slice(top - 1, bottom), slice(left - 1, right)))
            elif tag == "row":
                element.clear()
            elif tag == "f":
                has_formula = True
            elif tag == "c":
                if has_formula and element.get("t") != "str" and not element.findtext("{*}v"):
                    column, row, *_ = parse_range(address := element.attrib["r"])
                    grid[row - 1, column - 1] = UncalculatedFormula(address)
                has_formula = False
    return merged_ranges
