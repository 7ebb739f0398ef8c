"""Converts columns of raw cells (strings, or a workbook's typed values) to numbers, dates or text."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from growthmix.data.columns import MISSING_STRINGS, SPREADSHEET_ERROR, UNAMBIGUOUS_MISSING_STRINGS
from growthmix.data.files.missing_codes import apply_missing_codes
from growthmix.data.files.options import ReadOptions
from growthmix.support.errors import DataError

# A number in any locale, with an optional sign, currency, comparison or percent symbol.
NUMBER_LIKE = re.compile(
    r"[-+\u2212(<>$€£]?(\d{1,3}([.,\s']\d{3})+([.,]\d+)?|\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?[-)%]?"
)
SAMPLE_ROW_COUNT = 300

_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_LAST_MARK = re.compile(r"([.,])\d+([eE][-+]?\d+)?$")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?:([\s'])\d{3}|([.,])\d{3}(?:\2\d{3})*(?!\2)[.,]\d).*")
_DATE_LIKE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d([ T]\d\d:[\d:.]+)?|\d\d?[-/. ]?(\d\d?[-/.]|[A-Za-z]{3}[- ]?)\d{4}"
)
_DATE_FORMATS = ("ISO8601", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d%b%Y")
_INTEGER_ID = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0*)?")
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+(1[1-9]|[2-9]\d)")
_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class UncalculatedFormula:
    """A workbook cell that has a formula but no cached value."""

    address: str

    def __str__(self) -> str:
        return f"cell {self.address}"


class _CellError(Exception):
    """The arguments are the index of an invalid cell among its column's distinct cells, and the reason."""


def format_cell(cell: object) -> str:
    """The text of a cell, stripped and in Unicode NFC. Floats have the 15 digits that spreadsheets show."""
    if isinstance(cell, float):
        return "" if np.isnan(cell) else f"{cell:.15g}"
    return "" if cell is None else unicodedata.normalize("NFC", str(cell).strip())


def convert_table(
    cells: pd.DataFrame, options: ReadOptions, default_decimal: str | None = "."
) -> pd.DataFrame:
    """Convert raw ``cells``, indexed by line, to a typed frame.

    ``default_decimal`` is the mark assumed for a number such as 1.234 if no other number determines it.
    """
    names = list(cells.columns)
    options.check_columns_exist(names)
    validated = options.get_validated_columns(names)
    if duplicates := [name for name in cells.columns[cells.columns.duplicated()] if name in validated]:
        raise DataError(
            f"{options.file_name} has two columns named {duplicates[0]!r}. Rename one, give names=, "
            "or use skip= if that row is not the header."
        )
    cells = cells.loc[:, ~cells.columns.duplicated()]
    _check_summary_rows(cells, options)
    sample = cells.head(SAMPLE_ROW_COUNT).drop(columns=options.text)
    sample = sample.astype(dict.fromkeys(sample.select_dtypes(float), str))
    decimal = (
        options.decimal
        or {".": ",", ",": "."}.get(options.thousands or "")
        or _infer_decimal_mark(sample.filter(list(validated)).to_numpy().flat)
        or _infer_decimal_mark(sample.to_numpy().flat)
    )
    columns = {}
    for name in map(str, cells):
        try:
            columns[name] = _convert_column(cells[name], decimal, default_decimal, options)
        except DataError:
            if name in validated:
                raise
            columns[name] = _create_text_series(map(format_cell, cells[name]))
    return apply_missing_codes(pd.DataFrame(columns, copy=False), options, {})


def find_float_columns(rows: list[list[str]], names: list[str], options: ReadOptions) -> list[int]:
    """The indices of the columns whose sampled ``rows`` have decimal points, for pandas to parse."""
    if options.decimal == "," or options.thousands == ".":
        return []
    return [
        j
        for j, name in enumerate(names)
        if not options.is_id(name)
        and name not in options.text
        and _infer_decimal_mark(row[j] for row in rows if j < len(row)) == "."
    ]


def _check_summary_rows(cells: pd.DataFrame, options: ReadOptions) -> None:
    """Raise DataError if one of the last three rows starts with a label such as "Total"."""
    for row_index, row in zip(cells.index[-3:], cells.tail(3).to_numpy(), strict=True):
        for column_index, text in [(j, text) for j, text in enumerate(map(format_cell, row)) if text][:1]:
            if (
                _SUMMARY_LABEL.fullmatch(text)
                and cells.iloc[:, column_index].eq(row[column_index]).sum() == 1
            ):
                message = f"{text!r} starts a summary row. Delete it or give skip=[{row_index + 1}]."
                raise options.create_error(row_index, message)


def _infer_decimal_mark(cells: Iterable[object]) -> str | None:
    """The mark that a string cell shows to be decimal: ``1,5`` and ``0,123`` do, and ``1,234`` does not."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str)}
    numbers = (
        text for text in texts if NUMBER_LIKE.fullmatch(text) and not _AMBIGUOUS_NUMBER.fullmatch(text)
    )
    return max((match[1] for match in map(_LAST_MARK.search, numbers) if match), default=None)  # "." > ","


def _infer_thousands_mark(texts: Iterable[str], decimal: str) -> str | None:
    """The mark that a cell shows to group thousands: ``1,234.5`` and ``1 234`` do, and ``1,234`` does not."""
    marks = (match[1] or match[2] for match in map(_GROUPED_NUMBER.fullmatch, texts) if match)
    return next((" " if mark.isspace() else mark for mark in marks if mark != decimal), None)


def _convert_column(
    column: pd.Series, decimal: str | None, default_decimal: str | None, options: ReadOptions
) -> pd.Series:
    """Convert one column. Python code runs once for each distinct cell."""
    name = str(column.name)
    is_id = options.is_id(name) and name not in options.numeric
    if column.dtype == np.float64:
        return column.reset_index(drop=True)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    cells = distinct.tolist()
    missing_texts = UNAMBIGUOUS_MISSING_STRINGS | {"#N/A", "#NULL!"} | _get_text_codes(name, options)
    texts = ["" if text in missing_texts else text for text in map(format_cell, cells)]
    try:
        if name in options.text:
            return pd.Series(_create_text_series(texts).array.take(codes))
        _check_error_cells(cells, texts)
        if is_id:
            values = _convert_ids(texts)
        else:
            decimal = decimal or _resolve_decimal_mark(cells, default_decimal)
            values = _convert_values(name, cells, texts, np.bincount(codes).tolist(), decimal, options)
    except _CellError as error:
        index, reason = error.args
        row_index = column.index[int(np.argmax(codes == index))]
        raise options.create_error(row_index, f"{texts[index]!r} in column {name!r} {reason}") from None
    return pd.Series(values.array.take(codes))


def _get_text_codes(name: str, options: ReadOptions) -> set[str]:
    """The codes of ``na`` to apply before parsing. Whether a number is a valid time is decided afterwards."""
    codes = options.get_missing_codes(name)
    return {code for code in codes if not (options.may_be_time(name) and NUMBER_LIKE.fullmatch(code))}


def _create_text_series(texts: Iterable[str]) -> pd.Series:
    return pd.Series([text or None for text in texts])


def _check_error_cells(cells: list[object], texts: list[str]) -> None:
    for index, (cell, text) in enumerate(zip(cells, texts, strict=True)):
        if isinstance(cell, UncalculatedFormula):
            raise _CellError(
                index,
                "is a formula that was never calculated. Open the workbook in a spreadsheet and save it.",
            )
        if SPREADSHEET_ERROR.fullmatch(text):
            raise _CellError(
                index, f"is a spreadsheet error. Correct it, or give na=[{text!r}] if it means missing."
            )


def _convert_ids(texts: list[str]) -> pd.Series:
    """Integers if that conversion is lossless, else strings."""
    if all(_INTEGER_ID.fullmatch(text) for text in texts if text):
        ids = [int(text.partition(".")[0]) if text else None for text in texts]
        return pd.Series(ids, dtype="int64" if all(texts) else "Int64")
    for index, text in enumerate(texts):
        if _ROUNDED_ID.fullmatch(text):
            raise _CellError(index, "is an id that a spreadsheet has rounded. Export the ids again as text.")
    return _create_text_series(texts)


def _resolve_decimal_mark(cells: list[object], default_decimal: str | None) -> str:
    """The decimal mark of one column, if the first rows of the file do not determine it."""
    if decimal := _infer_decimal_mark(cells):
        return decimal
    for index, cell in enumerate(cells):
        match = _AMBIGUOUS_NUMBER.fullmatch(cell.strip()) if isinstance(cell, str) else None
        if match and (mark := match[1]) != default_decimal:
            reason = f"may have a decimal or a thousands mark. Give decimal={mark!r} or thousands={mark!r}."
            raise _CellError(index, reason)
    return "."


def _convert_values(
    name: str, cells: list[object], texts: list[str], counts: list[int], decimal: str, options: ReadOptions
) -> pd.Series:
    """Convert the distinct ``cells`` of a column, which occur ``counts`` times, to their common type."""
    observed = {i: text for i, text in enumerate(texts) if text not in MISSING_STRINGS}
    is_numeric = name in options.numeric
    if not is_numeric and not options.is_time(name) and _are_digit_strings({cells[i] for i in observed}):
        return _create_text_series(observed.get(i, "") for i in range(len(cells)))
    thousands = options.thousands or _infer_thousands_mark(observed.values(), decimal)
    numbers = _parse_numbers({i: cells[i] for i in observed}, decimal, thousands)
    if len(numbers) == len(observed):
        return pd.Series([numbers.get(i) for i in range(len(cells))], dtype=np.float64)
    if {text.lower() for text in observed.values()} <= {"true", "false"}:
        flags = [texts[i].lower() == "true" if i in observed else None for i in range(len(cells))]
        return pd.Series(flags, dtype="boolean" if None in flags else bool)
    if all(isinstance(cells[i], datetime.timedelta) for i in observed):
        return pd.Series([cell if i in observed else None for i, cell in enumerate(cells)])
    if not is_numeric and all(map(_DATE_LIKE.fullmatch, observed.values())):
        readings = (
            pd.to_datetime(_create_text_series(texts), format=f, errors="coerce") for f in _DATE_FORMATS
        )
        if len(complete := [dates for dates in readings if dates.count() == len(observed)]) == 1:
            return complete[0]
    number_count = sum(counts[i] for i, text in observed.items() if NUMBER_LIKE.fullmatch(text))
    if is_numeric or 2 * number_count > sum(counts[i] for i in observed):
        index = next(i for i in observed if i not in numbers)
        raise _CellError(index, f"is not a number. {_suggest_remedy(texts[index], name)}")
    return _create_text_series(texts)


def _are_digit_strings(cells: set[object]) -> bool:
    """Whether all cells are digits, and a string among them has leading zeros or over 15 digits."""
    strings = (cell.strip() for cell in cells if isinstance(cell, str))
    return all(format_cell(cell).isdecimal() for cell in cells) and any(
        len(text) > 15 or (len(text) > 1 and text[0] == "0") for text in strings
    )


def _parse_numbers(cells: dict[int, object], decimal: str, thousands: str | None) -> dict[int, float]:
    """The values of the cells that are numbers, or strings that spell a number with these marks."""
    mark = re.escape(decimal)
    integer = rf"\d{{1,3}}({re.escape(thousands)}\d{{3}})+|\d+" if thousands else r"\d+"
    pattern = re.compile(
        rf"[-+]?((({integer})({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE
    )
    numbers = {}
    for index, cell in cells.items():
        if isinstance(cell, int | float) and not isinstance(cell, bool):
            numbers[index] = float(cell)
        elif pattern.fullmatch(
            text := re.sub(r"\s", " ", str(cell).strip()).replace("\u2212", "-").replace("\uff0e", ".")
        ):
            numbers[index] = float(text.replace(thousands or " ", "").replace(decimal, "."))
    return numbers


def _suggest_remedy(text: str, name: str) -> str:
    if not NUMBER_LIKE.fullmatch(text):
        return (
            f"Correct it, or give na=[{text!r}] if it means missing, skip=[line] if the row is not data "
            f"(units, totals), or text=[{name!r}] if the column is text."
        )
    if re.fullmatch(r"[-+]?[\d.,\s']+", text):
        return "Give the file's marks with decimal= and thousands=, or correct the cell."
    return "Write it in the form -12.5, without brackets, units or a trailing sign."
