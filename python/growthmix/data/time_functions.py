"""Lookup tables for columns that are precomputed functions of time, such as a squared or piecewise term."""

from collections.abc import Mapping

import numpy as np

from growthmix.data.coding import Coding, TimeFunctions
from growthmix.data.table import find_factor_columns
from growthmix.data.time_variable import is_function_of
from growthmix.formula.values import Column, Factor, get_raw_values
from growthmix.support.arrays import Floats, Ints

CURVE_POINTS = 121


def tabulate_time_functions(
    coding: Coding, columns: Mapping[str, Column], position: Floats, start: Ints
) -> TimeFunctions:
    """The value of `Coding.time_functions`.

    Parameters
    ----------
    coding : Coding
    columns : mapping
        The columns of the fixed effects, on the analysed rows.
    position : ndarray
        Each row's time, or its occasion index if the model has only waves.
    start : ndarray
        The row offset of each subject.
    """
    axis_name = coding.time or coding.spec.options.wave
    if axis_name is None:
        return {}
    names = [
        name
        for name in coding.variables["X"]
        if name != axis_name
        and varies_within_subjects(columns[name], start)
        and is_function_of(columns[name], position)
    ]
    factors = find_factor_columns(coding.spec)
    if not names and not (coding.time and axis_name in factors):
        return {}
    distinct, rows = np.unique(position, return_index=True)
    if coding.time is None or axis_name in factors:
        points = distinct
    elif coding.common_times:
        points = np.union1d(coding.occasion_times or (), coding.time_range)
    else:  # a regular grid, since the observed times belong to individual subjects
        points = np.linspace(*coding.time_range, CURVE_POINTS)
    table: TimeFunctions = {axis_name: tuple(points.tolist())} if coding.time else {}
    preceding_rows = rows[np.maximum(np.searchsorted(distinct, points, side="right") - 1, 0)]
    for name in names:
        column = columns[name]
        if isinstance(column, Factor):
            table[name] = tuple(column.levels[code] for code in column.codes[preceding_rows])
        else:
            values = (
                column[preceding_rows]
                if name in factors
                else _interpolate_values(points, distinct, column[rows])
            )
            table[name] = tuple(values.tolist())
    # A column with missing values, which ifelse(is.na(...)) permits, cannot be tabulated.
    return {name: values for name, values in table.items() if all(value == value for value in values)}


def _interpolate_values(points: Floats, times: Floats, values: Floats) -> Floats:
    """``values`` at ``points``: exact for a polynomial in ``times`` up to degree 4, else piecewise linear."""
    if len(times) > CURVE_POINTS and np.isfinite(values).all():
        polynomial = np.polynomial.Polynomial.fit(times, values, 4, full=True)[0]
        if np.abs(polynomial(times) - values).max() <= 1e-9 * np.ptp(values):
            return np.asarray(polynomial(points))
    return np.asarray(np.interp(points, times, values))


def varies_within_subjects(column: Column, start: Ints) -> bool:
    """Whether ``column`` changes between consecutive rows of a subject. ``start`` has the row offsets."""
    has_changed = np.diff(get_raw_values(column)) != 0
    has_changed[start[1:-1] - 1] = False
    return bool(has_changed.any())
