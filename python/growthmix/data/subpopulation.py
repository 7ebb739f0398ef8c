"""Evaluation of the option ``subpopulation``: a 0/1 column, or a condition."""

import numpy as np

from growthmix.data.columns import ColumnKind
from growthmix.data.subjects import SubjectIndex
from growthmix.data.table import (
    ModelTable,
    find_text_comparison_columns,
    get_column_names,
    parse_subpopulation,
    read_columns,
)
from growthmix.formula.evaluate import find_missing_rows
from growthmix.formula.matrix import evaluate_numeric_column
from growthmix.formula.tree import Node
from growthmix.support.arrays import Bools, Floats
from growthmix.support.errors import DataError


def find_subpopulation_rows(table: ModelTable, subjects: SubjectIndex, observed: Bools) -> Bools:
    """The ``observed`` rows of the subpopulation's subjects. As in R, a missing condition is false."""
    conditions = parse_subpopulation(table.spec, table.frame.columns)
    if not conditions:
        return observed
    values = _evaluate_condition(table, conditions[0])
    option = f"subpopulation={table.spec.options.subpopulation!r}"
    if (is_invalid := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        row = int(np.argmax(is_invalid))
        raise DataError(
            f"{option} is {values[row]:g} in {table.format_row(row)}, but must be true or false, or 1 or 0. "
            f"Write a condition, such as '{conditions[0].text} == {values[row]:g}'."
        )
    if (is_varying := subjects.find_varying_rows(values)).any():
        row = int(np.argmax(is_varying))
        raise DataError(
            f"{option} varies within {subjects.format_subject(row)} (see {table.format_row(row)}), but must "
            "select whole subjects. Use baseline values, or make the outcome missing on the rows to omit."
        )
    rows = observed & subjects.expand_row_mask(values == 1)
    if not rows.any():
        raise DataError(f"{option} selects no subject with an observed outcome. Check the condition.")
    return rows


def _evaluate_condition(table: ModelTable, condition: Node) -> Floats:
    """The value of ``condition`` on each input row, with NaN where it is missing."""
    text_columns = find_text_comparison_columns([condition])
    kinds: dict[str, ColumnKind] = {
        name: "labels" if name in text_columns else "number" for name in get_column_names([condition])
    }
    table = read_columns(table.spec, table.frame, kinds)
    is_missing = find_missing_rows(condition, table.create_scope([condition], None, {}, learning=True))
    values, rows = np.full(len(is_missing), np.nan), np.flatnonzero(~is_missing)
    if len(rows):
        values[rows] = evaluate_numeric_column(
            condition, table.create_scope([condition], rows, {}, learning=True)
        )
    return values
