"""Shares and accuracy under Lee and Harring's class-dependent missingness: high separation, 40%, N = 1,000.

python benchmarks/missing_class_dependent.py [REPLICATIONS]

Each outcome is missing with probability 1 / (1 + exp(1.5 Z - 0.6)), for the class Z = 0 or 1. The paper
does not say which class is which, so both assignments are run. The optimal accuracy is that of the true
parameters, using the missing-data pattern, on the same subjects: those with at least one outcome.
"""

import sys
from functools import partial

import numpy as np
from scipy.special import expit
from scipy.stats import multivariate_normal

import growthmix as gm
from growthmix.simulation import ClassDependent
from growthmix.studies.papers import lee_harring

RATES = expit([0.6, 0.6 - 1.5])
POPULATION = lee_harring.create_population(2.0)


def classify_optimally(y, rates):
    """Return the classes by Bayes' rule at the true parameters, given wide outcomes ``y``."""
    z, p = np.vander(range(4), 2, increasing=True), POPULATION.params
    psi = [[p["var(Intercept)"], p["cov(Intercept,time)"]], [p["cov(Intercept,time)"], p["var(time)"]]]
    sigma = z @ psi @ z.T + p["resid"] * np.eye(len(z))
    means = z @ [[p[f"c{k}.{term}"] for k in (1, 2)] for term in ("Intercept", "time")]
    is_observed = ~np.isnan(y)
    joint = np.outer(is_observed.sum(axis=1), np.log(1 - rates)) + np.outer(
        (~is_observed).sum(axis=1), np.log(rates)
    )
    for pattern in np.unique(is_observed, axis=0):
        rows = (is_observed == pattern).all(axis=1)
        for k in range(2):
            normal = multivariate_normal(means[pattern, k], sigma[np.ix_(pattern, pattern)])
            joint[rows, k] += normal.logpdf(y[rows][:, pattern])
    return joint.argmax(axis=1) + 1


def fit_with_optimal_accuracy(missing, rates, data, seed):
    fit = gm.fit(lee_harring.FORMULA, data, missing=missing, seed=seed, threads=1, progress=False)
    true_classes = data.groupby("id")["true_class"].first()[fit.classes.index]
    y = data.pivot(index="id", columns="time", values="y").loc[true_classes.index].to_numpy()
    return fit, {"best": (classify_optimally(y, rates) == true_classes).mean()}


def main(replications=100):
    settings = {"n": 1000, "replications": replications, "seed": 1}
    for name, rates in {"upper": RATES, "lower": RATES[::-1]}.items():
        analyses = {
            method: partial(fit_with_optimal_accuracy, method, rates)
            for method in ("class-dependent", "fiml")
        }
        study = gm.study(POPULATION, analyses=analyses, missing=ClassDependent(rates.tolist()), **settings)
        shares = study.parameters(fits="all").xs("c1.share", level="parameter")[["mean", "sd"]]
        table = shares.join(study.performance(fits="all")[["converged", "accuracy", "best"]])
        print(f"\nThe {name} class has more missing outcomes\n\n{gm.export(table, digits=3)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
