"""Bias and coverage of the three-step analyses on simulated data with entropy near 0.6.

Usage: python benchmarks/three_step.py SCENARIO [--replications 2000]
"""

import argparse
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import growthmix as gm
from growthmix.analysis.three_step.assignment import Assignment
from growthmix.analysis.three_step.distal import compare_classes
from growthmix.analysis.three_step.predictors import regress_classes
from growthmix.analysis.three_step.variables import read_variables

TIMES = np.arange(5)


@dataclass(frozen=True)
class Scenario:
    """Each class has a line, logits (Intercept, x, sex) against the last class, and a distal mean."""

    formula: str
    subjects: int
    lines: list[list[float]]
    logits: list[list[float]]
    means: list[float]


TWO_CLASS_SETTINGS = (500, [[0, 0], [1.25, 0.35]], [[0.2, 0.8, -0.6], [0, 0, 0]], [0, 0.8])
SCENARIOS = {
    "two": Scenario("y ~ time | class(2)", *TWO_CLASS_SETTINGS),
    "three": Scenario(
        "y ~ time | class(3)",
        1000,
        [[0, 0], [1.8, -0.1], [1.9, 0.54]],
        [[0.3, 0.8, -0.6], [0, 0.4, 0.3], [0, 0, 0]],
        [0, 0.4, 0.8],
    ),
    "two-with-predictors": Scenario("y ~ time | class(2, ~ x + sex)", *TWO_CLASS_SETTINGS),
}


def simulate_data(scenario: Scenario, seed: int) -> pd.DataFrame:
    rng, n = np.random.default_rng(seed), scenario.subjects
    x, sex = rng.normal(size=n), rng.integers(2, size=n)
    logits = np.column_stack([np.ones(n), x, sex]) @ np.transpose(scenario.logits)
    group = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    coefficients = np.array(scenario.lines)[group] + rng.normal(size=(n, 2)) * [0.7, 0.2]
    y = coefficients[:, :1] + coefficients[:, 1:] * TIMES + 0.7 * rng.normal(size=(n, len(TIMES)))
    y[:, 1:][rng.random((n, len(TIMES) - 1)) < 0.15] = np.nan
    distal = np.array(scenario.means)[group] + rng.normal(size=n)
    subjects = pd.DataFrame({"id": np.arange(n), "x": x, "sex": sex, "distal": distal})
    return subjects.loc[subjects.index.repeat(len(TIMES))].assign(time=np.tile(TIMES, n), y=y.ravel())


def get_true_values(scenario: Scenario) -> dict[str, float]:
    logits = {
        f"c{k}.member({name})": value
        for k, row in enumerate(scenario.logits[:-1], 1)
        for name, value in zip(("Intercept", "x", "sex"), row, strict=True)
    }
    return logits | {f"c{k}.distal": mean for k, mean in enumerate(scenario.means, 1)}


def run_replication(scenario: Scenario, seed: int) -> pd.DataFrame:
    """Every method's estimates on one data set."""
    data = simulate_data(scenario, seed)
    fit = gm.fit(scenario.formula, data, var="equal", starts=8, threads=1)
    predictors = read_variables(fit, "~ x + sex", data, None, distal=False)
    outcome = read_variables(fit, "distal", data, None, distal=True)
    methods = {
        "default": Assignment.from_fit(fit),
        "mplus": Assignment.from_fit(fit, mplus=True),
        "modal": Assignment.modal(fit.members.compute_class_weights(weighted=False)),
    }
    tables = {
        name: pd.concat([regress_classes(a, predictors).params, compare_classes(a, outcome).params])
        for name, a in methods.items()
    }
    return pd.concat(tables, names=["method"]).assign(entropy=fit.entropy)


def summarize_estimates(estimates: pd.DataFrame, true_values: dict[str, float]) -> pd.DataFrame:
    rows = estimates.reset_index()
    rows["true"] = rows["parameter"].map(true_values)
    rows["error"] = rows["estimate"] - rows["true"]
    rows["covered"] = rows["true"].between(rows["lower"], rows["upper"])
    return rows.groupby(["method", "parameter"], sort=False).agg(
        true=("true", "first"),
        bias=("error", "mean"),
        bias_se=("error", "sem"),
        median_bias=("error", "median"),
        sd=("estimate", "std"),
        mean_se=("se", "mean"),
        coverage=("covered", "mean"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("--replications", type=int, default=2000)
    arguments = parser.parse_args()
    scenario, results = SCENARIOS[arguments.scenario], []
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    for seed in range(arguments.replications):
        try:
            results.append(run_replication(scenario, seed))
        except gm.GrowthMixError as error:
            print(f"Replication {seed} failed: {error}", flush=True)
    estimates = pd.concat(results)
    print(f"{len(results)} replications, mean entropy {estimates['entropy'].mean():.3f}")
    print(summarize_estimates(estimates, get_true_values(scenario)).round(3).to_string())
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
