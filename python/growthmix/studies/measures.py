"""The measures of a study, with their Monte Carlo errors.

Each measure is computed per cell, with each replication's first-order influence on it. Sums of influences
give the standard error of any average over cells, also when analyses share their data.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from growthmix.support.arrays import Floats, Ints

REPLICATION_KEY = ["condition", "replication"]  # identifies an independent data set
_ZERO_TOLERANCE = 1e-10  # a true value below this fraction of the error is 0, e.g. 0.3 - 0.2 - 0.1


class CellStatistic(NamedTuple):
    """A value and a replication count for each cell, and an influence for each row."""

    value: Floats
    row_count: Floats
    influence: Floats


class CellRows:
    """Result rows, grouped into cells by the columns in ``keys``."""

    def __init__(self, rows: pd.DataFrame, keys: Sequence[str]) -> None:
        self.rows, self.cell_index = rows, get_group_indices(rows, keys)

    def __getitem__(self, column: str) -> Floats:
        return self.rows[column].to_numpy(dtype=np.float64, na_value=np.nan)

    def compute_mean(self, values: Floats) -> CellStatistic:
        """Return each cell's mean of ``values``, ignoring NaN."""
        present = ~np.isnan(values)
        count = np.bincount(self.cell_index, present).astype(np.float64)
        mean = np.bincount(self.cell_index, np.where(present, values, 0)) / count
        return CellStatistic(
            mean, count, np.where(present, (values - mean[self.cell_index]) / count[self.cell_index], 0)
        )

    def compute_root(self, square: CellStatistic) -> CellStatistic:
        root = np.sqrt(square.value)
        return CellStatistic(
            root,
            square.row_count,
            np.where(square.influence, square.influence / (2 * root[self.cell_index]), 0),
        )

    def compute_ratio(self, numerator: CellStatistic, denominator: CellStatistic) -> CellStatistic:
        ratio = np.where(denominator.value > 0, numerator.value / denominator.value, np.nan)
        return CellStatistic(
            ratio,
            denominator.row_count,
            (numerator.influence - ratio[self.cell_index] * denominator.influence)
            / denominator.value[self.cell_index],
        )


Measure = Callable[[CellRows], CellStatistic]


def create_mean_measure(column: str) -> Measure:
    return lambda cells: cells.compute_mean(cells[column])


def _compute_bias(cells: CellRows) -> CellStatistic:
    return cells.compute_mean(cells["estimate"] - cells["truth"])


def _compute_relative_bias(cells: CellRows) -> CellStatistic:
    truth, error = cells["truth"], cells["estimate"] - cells["truth"]
    return cells.compute_mean(error / np.where(np.abs(truth) <= _ZERO_TOLERANCE * np.abs(error), 1, truth))


def _compute_sd(cells: CellRows) -> CellStatistic:
    cell_mean = cells.compute_mean(cells["estimate"])
    squares = (cells["estimate"] - cell_mean.value[cells.cell_index]) ** 2
    return cells.compute_root(
        cells.compute_mean(squares * (cell_mean.row_count / (cell_mean.row_count - 1))[cells.cell_index])
    )


def _compute_se_sd_ratio(cells: CellRows) -> CellStatistic:
    return cells.compute_ratio(cells.compute_root(cells.compute_mean(cells["se"] ** 2)), _compute_sd(cells))


def _compute_rmse(cells: CellRows) -> CellStatistic:
    return cells.compute_root(cells.compute_mean((cells["estimate"] - cells["truth"]) ** 2))


def _compute_interval_rate(cells: CellRows, indicator: Any, defined: Any) -> CellStatistic:
    """A fit without an interval counts as False, unless no fit of its cell has an interval."""
    has_interval = np.bincount(cells.cell_index, ~np.isnan(cells["lower"])) > 0
    return cells.compute_mean(np.where(defined & has_interval[cells.cell_index], indicator, np.nan))


def _compute_coverage(cells: CellRows) -> CellStatistic:
    truth = cells["truth"]
    return _compute_interval_rate(
        cells, (cells["lower"] <= truth) & (truth <= cells["upper"]), ~np.isnan(truth)
    )


def _compute_power(cells: CellRows) -> CellStatistic:
    return _compute_interval_rate(cells, (cells["lower"] > 0) | (cells["upper"] < 0), cells["testable"] == 1)


ATTEMPT_MEASURES = ("converged", "counted")  # always over all replications, regardless of ``fits=``
FIT_MEASURES = (
    *ATTEMPT_MEASURES,
    "admissible",
    "negative_variance",
    "boundary",
    "recovered",
    "accuracy",
    "entropy",
    "true_k",
    "true_var",
    "seconds",
)
PARAMETER_MEASURES: dict[str, Measure] = {
    "mean": create_mean_measure("estimate"),
    "bias": _compute_bias,
    "relative_bias": _compute_relative_bias,
    "sd": _compute_sd,
    "se_sd": _compute_se_sd_ratio,
    "rmse": _compute_rmse,
    "coverage": _compute_coverage,
    "power": _compute_power,
}


def get_group_indices(rows: pd.DataFrame, keys: Sequence[str]) -> Ints:
    """Return each row's group index, with the groups in sorted order."""
    return np.asarray(rows.groupby(list(keys), observed=True).ngroup(), dtype=np.int64)


def average_cells(
    cells: CellRows, by: Sequence[str], measures: dict[str, Measure], count_column: str
) -> pd.DataFrame:
    """Return each measure's mean over the cells of each group, with its Monte Carlo error in ``name_mcse``.

    Cells have equal weights, and those in which a measure is undefined are excluded. ``count_column`` names
    the first column, which holds the number of rows.
    """
    group_sizes = cells.rows.groupby(list(by), observed=True).size()
    group, unit = get_group_indices(cells.rows, by), get_group_indices(cells.rows, [*by, *REPLICATION_KEY])
    group_of_cell, group_of_unit = (
        group[np.unique(c, return_index=True)[1]] for c in (cells.cell_index, unit)
    )
    columns: dict[str, Any] = {count_column: group_sizes}
    with np.errstate(all="ignore"):
        for name, measure in measures.items():
            value, row_count, influence = measure(cells)
            defined = np.isfinite(value)
            cell_count = np.bincount(group_of_cell, defined)
            scaled_influence = np.where(
                defined[cells.cell_index],
                influence * np.sqrt(row_count / (row_count - 1))[cells.cell_index],
                0,
            )
            error_of_sum = np.sqrt(np.bincount(group_of_unit, np.bincount(unit, scaled_influence) ** 2))
            columns[name] = np.bincount(group_of_cell, np.where(defined, value, 0)) / cell_count
            columns[f"{name}_mcse"] = error_of_sum / cell_count
    return pd.DataFrame(columns, index=group_sizes.index)


def compute_pseudo_values(cells: CellRows, measure: Measure) -> Floats:
    """Return a value per row whose cell mean equals the measure. For a mean, it is the row's value."""
    with np.errstate(all="ignore"):
        value, count, influence = measure(cells)
        return np.asarray(value[cells.cell_index] + count[cells.cell_index] * influence)
