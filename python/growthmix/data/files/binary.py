"""Reads the formats that declare column types: SPSS, Stata, SAS and Parquet."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from growthmix.data.files.cells import format_cell
from growthmix.data.files.missing_codes import ValueLabels, apply_missing_codes
from growthmix.data.files.options import ReadOptions
from growthmix.support.errors import DataError, GrowthMixError
from growthmix.support.extras import import_optional

_SECONDS_PER_DAY = 86_400

# A pattern of display formats, the seconds per stored unit, and the epoch (None for a duration).
type TemporalFormat = tuple[str, float, str | None]
_SPSS_FORMATS: list[TemporalFormat] = [
    (r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*", 1, "1582-10-14"),
    (r"[DM]?TIME[\d.]*", 1, None),
]
_STATA_FORMATS: list[TemporalFormat] = [
    (r"%-?t?d.*", _SECONDS_PER_DAY, "1960-01-01"),
    (r"%-?t[cC].*", 0.001, "1960-01-01"),
]
_SAS_FORMATS: list[TemporalFormat] = [
    (r"(DATETIME|DATEAMPM|MDYAMPM|([BE]|IS)8601DT)[\d.]*", 1, "1960-01-01"),
    (
        r"((WEEK|WORD)?DAT[EX]|MONYY|(MMDDYY|DDMMYY|YYMMDD)[BCDNPS]?|([BE]|IS)8601DA)[\d.]*",
        _SECONDS_PER_DAY,
        "1960-01-01",
    ),
    (r"(TIME|TIMEAMPM|TOD|HHMM|MMSS|([BE]|IS)8601TM)[\d.]*", 1, None),
]
READSTAT_FORMATS = {
    "sav": ("read_sav", _SPSS_FORMATS),
    "por": ("read_por", _SPSS_FORMATS),
    "dta": ("read_dta", _STATA_FORMATS),
    "sas7bdat": ("read_sas7bdat", _SAS_FORMATS),
    "xpt": ("read_xport", _SAS_FORMATS),
}


def read_binary(
    path: Path,
    file_format: str,
    options: ReadOptions,
    apply_labels: bool,
    encoding: str | None,
    catalog: str | os.PathLike[str] | None,
) -> pd.DataFrame:
    """Read a typed file. Values that it declares missing become NaN, and its value labels go to ``attrs``."""
    try:
        frame, value_labels = (
            (_read_parquet(path), {})
            if file_format == "parquet"
            else _read_readstat(path, file_format, encoding, catalog)
        )
    except GrowthMixError:
        raise
    except Exception as error:  # The readers share no exception class.
        raise DataError(
            f"{path.name} cannot be read as {file_format} ({error}). Save it again or give format=."
        ) from error
    options.check_columns_exist(list(frame.columns))
    columns = {str(name): _normalize_column(column, options) for name, column in frame.items()}
    frame = apply_missing_codes(pd.DataFrame(columns, copy=False), options, value_labels)
    for name in options.text:
        frame[name] = frame[name].astype("string")
    for name, labels in value_labels.items():
        if apply_labels and not (name in options.text or options.is_id(name) or options.is_time(name)):
            frame[name] = _apply_value_labels(frame[name], labels)
    if value_labels:
        frame.attrs["value_labels"] = value_labels
    return frame


def _read_parquet(path: Path) -> pd.DataFrame:
    table = import_optional("pyarrow.parquet", "files", "Reading Parquet").read_table(path)
    frame: pd.DataFrame = table.to_pandas()
    for field in table.schema:
        # A 64-bit integer column with nulls would be rounded to float64.
        if str(field.type) in ("int64", "uint64") and field.name in frame and table[field.name].null_count:
            dtype = pd.Int64Dtype() if str(field.type) == "int64" else pd.UInt64Dtype()
            frame[field.name] = dtype.__from_arrow__(table[field.name])  # type: ignore[union-attr]
    return frame.reset_index(drop=not any(frame.index.names))


def _read_readstat(
    path: Path, file_format: str, encoding: str | None, catalog: str | os.PathLike[str] | None
) -> tuple[pd.DataFrame, dict[str, ValueLabels]]:
    pyreadstat = import_optional("pyreadstat", "files", "Reading SPSS, Stata and SAS files")
    reader_name, temporal_formats = READSTAT_FORMATS[file_format]
    keywords = {"encoding": encoding} if encoding else {}
    # pyreadstat's own conversion wraps durations at 24 hours, and fails on years after 9999.
    frame, metadata = getattr(pyreadstat, reader_name)(
        str(path), disable_datetime_conversion=True, **keywords
    )
    for name, display_format in metadata.original_variable_types.items():
        if metadata.readstat_variable_types[name] == "float":
            frame[name] = frame[name].astype(np.float32)  # The precision matters to ids and missing codes.
        for pattern, unit_seconds, epoch in temporal_formats:
            if re.fullmatch(pattern, display_format or ""):
                frame[name] = _convert_temporal(frame[name], unit_seconds, epoch)
    value_labels = metadata.variable_value_labels
    if catalog is not None:
        label_sets = pyreadstat.read_sas7bcat(os.fspath(catalog), **keywords)[1].value_labels
        value_labels = {
            name: label_sets[key] for name, key in metadata.variable_to_label.items() if key in label_sets
        }
    return frame, {
        name: {_normalize_code(code): format_cell(label) for code, label in labels.items()}
        for name, labels in value_labels.items()
        if name in frame
    }


def _normalize_code(code: object) -> object:
    return int(code) if isinstance(code, float) and code.is_integer() else code


def _convert_temporal(column: pd.Series, unit_seconds: float, epoch: str | None) -> pd.Series:
    """Dates or durations with microsecond resolution, or ``column`` itself if they would overflow."""
    microseconds = np.rint(column.to_numpy(dtype=np.float64, na_value=np.nan) * unit_seconds * 1e6)
    if (np.abs(microseconds) > 2.0**62).any():
        return column
    durations = microseconds.astype("timedelta64[us]")
    return pd.Series(durations if epoch is None else np.datetime64(epoch, "us") + durations)


def _normalize_column(column: pd.Series, options: ReadOptions) -> pd.Series:
    """Strip strings, and convert numbers that are stored as Python objects to float64."""
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type == "string":
        return column.map({cell: format_cell(cell) or None for cell in column.dropna().unique()})
    is_boxed = column.dtype == object and inferred_type in ("integer", "floating", "decimal")
    return column.astype(float) if is_boxed and not options.is_id(str(column.name)) else column


def _apply_value_labels(column: pd.Series, labels: ValueLabels) -> pd.Series:
    """A categorical in the order of the codes if each value has a distinct label, else ``column``."""
    codes = column.dropna().drop_duplicates().sort_values().tolist()
    categories = [labels.get(code) for code in codes]
    if not codes or None in categories or len(set(categories)) < len(categories):
        return column
    return column.astype(pd.CategoricalDtype(codes)).cat.rename_categories(categories)
