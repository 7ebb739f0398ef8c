"""Coverage and bias under dropout at random, and with a covariate missing at random.

python benchmarks/missing_coverage.py [REPLICATIONS]

Two equal classes have Lee and Harring's variances and a Mahalanobis distance of 6 between their growth
factors. N = 500, and dropout that depends on the previous outcome removes 30% of the outcomes. The second
study adds a covariate, which 30% of subjects lack depending on their first outcome. A stopped run resumes
from its stores in build/.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

import growthmix as gm
from growthmix.simulation import Dropout
from growthmix.studies.papers import lee_harring

COVARIATE_FORMULA = "y ~ time + common(x) | class(2), var='equal'"


def fit_with_missing_covariate(missing, data, seed):
    first_outcome = data.groupby("id")["y"].first()
    probability = expit(-1.02 + (first_outcome - first_outcome.mean()) / first_outcome.std())
    is_missing = np.random.default_rng([seed, 1]).random(len(first_outcome)) < probability
    data.loc[data["id"].map(is_missing), "x"] = np.nan
    return gm.fit(COVARIATE_FORMULA, data, missing=missing, seed=seed, threads=1, progress=False)


def main(replications=2000):
    unadjusted = lee_harring.create_population(2.0).separated(6, of="effects")
    adjusted = gm.Population(
        COVARIATE_FORMULA, dict(unadjusted.params) | {"x": 3.0}, times=range(4), covariates={"x": "normal"}
    )
    methods = {name: {"missing": name} for name in ("fiml", "two-stage", "listwise")}
    studies = {
        "dropout": (unadjusted, methods | {"bayes": {"method": "bayes"}}),
        "covariate": (
            adjusted,
            {"two-stage": partial(fit_with_missing_covariate, "two-stage")},
        ),
    }
    Path("build").mkdir(exist_ok=True)
    settings = {"n": 500, "missing": Dropout(0.21, slope=1.0), "replications": replications, "seed": 1}
    for name, (population, analyses) in studies.items():
        study = gm.study(population, analyses=analyses, store=f"build/coverage-{name}.sqlite", **settings)
        coverage, bias, sd = (
            study.table(measure, "parameter", "analysis", fits="all")
            for measure in ("coverage", "bias", "sd")
        )
        tables = {"Converged": study.table("converged"), "Coverage": coverage, "Bias in SDs": bias / sd}
        for title, table in tables.items():
            print(f"\n{title}: {name}\n\n{gm.export(table, digits=4)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
