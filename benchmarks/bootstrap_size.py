"""The type I error rate and the power of the default test of K - 1 against K classes, with default fits.

python benchmarks/bootstrap_size.py results.csv [--sets 500] [--cells 1-2 2-3 power]

The data are simulated. Each data set's result is appended to the file, and a second run resumes from it.
"""

import argparse
import csv
import math
import time
import warnings
from pathlib import Path

import pandas as pd

import growthmix as gm

SUBJECTS, LEVEL = 120, 0.05
COLUMNS = ["cell", "set", "bootstrap", "vlmr", "full", "short", "draws", "failed", "seconds"]
GROWTH = {"Intercept": 0, "time": 0.3, "var(Intercept)": 0.6, "cov(Intercept,time)": 0.04, "var(time)": 0.06}
# The true class count, the class count of the null hypothesis, and the parameters that differ from GROWTH.
CELLS = {
    "1-2": (1, 1, {"resid": 0.5}),
    "2-3": (2, 2, {"Intercept": [0, 4], "var(Intercept)": [0.4, 1.2], "resid": [0.3, 0.8]}),
    "power": (2, 1, {"Intercept": [0, 2.2], "time": [0.3, 0.5], "resid": 0.5, "c1.share": 0.7}),
}


def run_tests(cell: str, number: int) -> dict[str, object]:
    """Return the results for one data set. They are absent if a model has no proper maximum.

    ``full`` and ``short`` are the BIC difference from the fits, and from the test's shorter search.
    """
    true_count, null_count, params = CELLS[cell]
    population = gm.Population(f"y ~ time | class({true_count})", GROWTH | params, times=range(4))
    data = population.sample(SUBJECTS, missing=0.1, seed=number)
    options = {"seed": number, "threads": 1, "progress": False}
    row: dict[str, object] = {"cell": cell, "set": number}
    try:
        smaller, larger = (gm.fit(f"y ~ time | class({null_count + k})", data, **options) for k in (0, 1))
        start_time = time.process_time()
        test = gm.lrt(smaller, larger, draws=1 if cell == "power" else None)
    except gm.FitError:
        return row
    row |= {"seconds": time.process_time() - start_time, "draws": test.draws, "failed": test.failed}
    row |= {"full": smaller.bic - larger.bic, "short": test.observed - test.df * math.log(larger.n_subjects)}
    return row if cell == "power" else row | {"bootstrap": test.p, "vlmr": gm.lrt(smaller, larger, "vlmr").p}


def print_rejection_rates(results: pd.DataFrame) -> None:
    null = results[results["cell"] != "power"]
    rejected = (null[["bootstrap", "vlmr"]] <= LEVEL).groupby(null["cell"])
    table = rejected.mean().assign(sets=rejected.size())
    table.insert(1, "error", (table["bootstrap"] * (1 - table["bootstrap"]) / table["sets"]) ** 0.5)
    totals = null.assign(untested=null["bootstrap"].isna()).groupby("cell")
    print(table.join(totals[["untested", "draws", "failed", "seconds"]].sum()).round(4).to_string())


def print_power(results: pd.DataFrame) -> None:
    """Print each search's power, with the critical value of its statistic in the cell "1-2"."""
    null, alternative = (results.loc[results["cell"] == cell, ["full", "short"]] for cell in ("1-2", "power"))
    if len(null) and len(alternative):
        power = (alternative > null.quantile(1 - LEVEL)).mean()
        print(f"Power in {len(alternative)} sets, by search:\n{power.round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--cells", nargs="+", choices=list(CELLS), default=list(CELLS))
    args = parser.parse_args()
    if not args.results.exists():
        args.results.write_text(",".join(COLUMNS) + "\n")
    completed = set(pd.read_csv(args.results).set_index(["cell", "set"]).index)
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    with args.results.open("a", newline="", buffering=1) as file:
        csv.DictWriter(file, COLUMNS).writerows(
            run_tests(cell, number)
            for number in range(args.sets)
            for cell in args.cells
            if (cell, number) not in completed
        )
    results = pd.read_csv(args.results)
    print_rejection_rates(results)
    print_power(results)


if __name__ == "__main__":
    main()
