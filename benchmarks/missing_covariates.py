"""Bias, coverage and CPU time with 30% of a covariate missing at random given the outcomes.

python benchmarks/missing_covariates.py [SAMPLES] [CELL ...]

The simulated samples have 500 subjects in two classes, at four occasions. The probability that the covariate
is missing rises with the first outcome. The time is compared with that of the same call on the complete data,
in the first 40 samples.
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import growthmix as gm

SUBJECT_COUNT, TIMED_SAMPLES, TIMES = 500, 40, np.arange(4.0)
GROWTH = {"c1.Intercept": 0, "c1.time": 0, "c2.Intercept": 4, "c2.time": 1, "var(Intercept)": 1, "resid": 1}
LOGITS = {"c1.member(Intercept)": 0, "c1.member(x)": -1}
OUTCOME_FORMULA = "y ~ time + common(x) + (1 | id) | class(2), var='equal'"
UNCONDITIONAL_FORMULA = "y ~ time + (1 | id) | class(2), var='equal'"


class Cell(NamedTuple):
    """The covariate's effects on the outcome and on the logit of class 2, and the true parameters."""

    formula: str
    effect: float
    logit: float
    truth: dict
    is_binary: bool = False


CELLS = {
    "continuous": Cell(OUTCOME_FORMULA, 1, 0, GROWTH | {"x": 1, "c1.share": 0.5}),
    "binary": Cell(OUTCOME_FORMULA, 1, 0, GROWTH | {"x": 1, "c1.share": 0.5}, is_binary=True),
    "class": Cell("y ~ time + (1 | id) | class(2, ~ x), var='equal'", 0, 1, GROWTH | LOGITS),
    "predictors": Cell(UNCONDITIONAL_FORMULA, 0, 1, LOGITS),
    "distal": Cell(
        UNCONDITIONAL_FORMULA,
        0,
        1,
        {"c1.d(Intercept)": 0, "c2.d(Intercept)": 1, "c1.d(x)": 0.5, "c2.d(x)": 1},
    ),
}


def simulate_samples(cell, rng):
    """The complete data, and the same with missing values of x."""
    n = SUBJECT_COUNT
    x = rng.integers(2, size=n) * 1.0 if cell.is_binary else rng.normal(size=n)
    is_second = rng.random(n) < expit(cell.logit * x)
    y = (
        (cell.effect * x + rng.normal(size=n))[:, None]
        + np.outer(is_second, 4 + TIMES)
        + rng.normal(size=(n, 4))
    )
    distal = is_second + 0.5 * (1 + is_second) * x + rng.normal(size=n)
    is_missing = rng.random(n) < expit(-1.02 + (y[:, 0] - y[:, 0].mean()) / y[:, 0].std())
    columns = {"id": np.arange(n), "x": x, "d": distal}
    data = pd.DataFrame({name: column.repeat(4) for name, column in columns.items()})
    data = data.assign(time=np.tile(TIMES, n), y=y.ravel())
    return data, data.assign(x=data["x"].mask(is_missing.repeat(4)))


def run_analysis(name, data):
    """The rows of the parameter table that have a true value, and the CPU seconds."""
    start = time.process_time()
    result = gm.fit(CELLS[name].formula, data, threads=1, progress=False)
    if name in ("predictors", "distal"):
        result = result.predictors("~ x", data) if name == "predictors" else result.distal("d ~ x", data)
    seconds = time.process_time() - start
    return result.params.loc[list(CELLS[name].truth), ["estimate", "lower", "upper"]].to_numpy(), seconds


def run_cell(name, sample_count):
    tables, seconds = [], []
    for index in range(sample_count):
        complete, incomplete = simulate_samples(CELLS[name], np.random.default_rng([index, 11]))
        table, elapsed = run_analysis(name, incomplete)
        tables.append(table)
        if index < TIMED_SAMPLES:
            seconds.append((elapsed, run_analysis(name, complete)[1]))
    (estimate, lower, upper), truth = np.moveaxis(tables, 2, 0), np.array(list(CELLS[name].truth.values()))
    columns = {
        "bias in SDs": (estimate.mean(axis=0) - truth) / estimate.std(axis=0),
        "coverage": ((lower <= truth) & (truth <= upper)).mean(axis=0),
    }
    incomplete_time, complete_time = 1000 * np.median(seconds, axis=0)
    print(
        f"\n{name}: {incomplete_time:.0f} ms, {incomplete_time / complete_time:.2f} times the complete data's"
    )
    print(pd.DataFrame(columns, list(CELLS[name].truth)).round(3), flush=True)


def main(sample_count="1000", *names):
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    for name in names or CELLS:
        run_cell(name, int(sample_count))


if __name__ == "__main__":
    main(*sys.argv[1:])
