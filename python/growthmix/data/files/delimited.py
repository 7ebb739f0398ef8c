"""Reads delimited text."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from growthmix.data.columns import MISSING_STRINGS
from growthmix.data.files.cells import convert_table, find_float_columns
from growthmix.data.files.layout import SampleRows, find_layout, label_columns, sample_rows
from growthmix.data.files.options import ReadOptions
from growthmix.support.errors import DataError

_SAMPLE_CHARACTER_COUNT = 1 << 22


def read_delimited(content: str, sep: str | None, options: ReadOptions) -> pd.DataFrame:
    """Read ``content``, whose separator is ``sep`` (" " for whitespace) or is inferred."""
    skipped_rows, head = options.get_skipped_rows(), content[:_SAMPLE_CHARACTER_COUNT]
    if declaration := re.match(r'"?sep=(.)"?\n', head):  # Excel's separator declaration
        sep, skipped_rows = sep or declaration[1], skipped_rows | {0}
    sep = {r"\t": "\t", "tab": "\t", r"\s+": " "}.get(sep or "", sep)
    if sep is not None and (len(sep) != 1 or sep in '"\r\n' or not sep.isascii()):
        raise DataError(f"sep={sep!r} must be one character, such as ',' or ';', or ' ' for whitespace.")
    try:
        samples = {mark: sample_rows(_split_rows(head, mark), skipped_rows) for mark in sep or "\t;|, "}
        sep = max(samples, key=lambda mark: _score_separator(samples[mark], mark))
        names, start = find_layout(samples[sep], options)
        body = [row for i, row in samples[sep].items() if i >= start]
        if sep in " \t" and all(len(row) == len(names) + 1 and row[0] and row[-1] for row in body):
            names = ["", *names]  # R's write.table has no header cell for its row names.
        float_columns = find_float_columns(body, names, options)
        cells = _parse_cells(content, sep, names, float_columns, skipped_rows | set(range(start)), options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise DataError(
            f"{options.file_name} cannot be read: {error}. Look for an unclosed quote."
        ) from error
    return convert_table(label_columns(cells, names), options, None if sep == ";" else ".")


def _split_rows(content: str, sep: str) -> Iterator[list[str]]:
    lines: Iterator[str] = io.StringIO(content)
    if sep == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def _score_separator(rows: SampleRows, sep: str) -> float:
    """The fraction of ``rows`` that have the modal number of cells, if that is at least 2."""
    width_counts = Counter(len(row) for row in rows.values() if len(row) > 1)
    fraction = max(width_counts.values(), default=0) / max(len(rows), 1)
    if sep != " " or not fraction:
        return fraction
    # Spaces also occur in titles and next to other separators, so they are penalised.
    follows_separator = any(cell.endswith((",", ";", "|")) for cell in rows[max(rows)])
    return 0.0 if follows_separator else fraction * 0.9 if fraction < 1 else fraction


def _parse_cells(
    content: str,
    sep: str,
    names: list[str],
    float_columns: list[int],
    skipped_rows: set[int],
    options: ReadOptions,
) -> pd.DataFrame:
    """The cells, indexed by zero-based line. They are strings, except for numbers in ``float_columns``."""
    min_width = max(j + 1 for j, name in enumerate(names) if name)
    na_values: dict[Any, list[str]] = dict.fromkeys(float_columns, sorted(MISSING_STRINGS))

    def check_row_widths() -> None:
        for i, row in enumerate(_split_rows(content, sep)):
            if not min_width <= len(row) <= len(names) and i not in skipped_rows and "".join(row).strip():
                raise options.create_error(
                    i,
                    f"{len(row)} cells where the table has {min_width} columns. Mark each missing value "
                    f"(with . or NA), quote cells that contain {sep!r}, or give sep=, "
                    f"or skip=[{i + 1}] if it is not data.",
                )

    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Mixed columns are converted by cell.
            cells = pd.read_csv(
                io.BytesIO(content.encode()),
                sep=r"\s+" if sep == " " else sep,
                header=None,
                names=range(len(names)),
                index_col=False,
                dtype={j: object for j in range(len(names)) if j not in float_columns},
                keep_default_na=False,
                na_values=na_values,
                skiprows=sorted(skipped_rows),
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except pd.errors.ParserError, pd.errors.ParserWarning:
        check_row_widths()
        raise
    if cells[min_width - 1].isin(["", np.nan]).any():  # pandas pads short rows with empty cells.
        check_row_widths()
    row_indices = np.arange(len(cells) + len(skipped_rows))
    return cells.set_axis(row_indices[~np.isin(row_indices, list(skipped_rows))][: len(cells)])
