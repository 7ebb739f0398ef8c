"""Simulated two-class samples of every non-Gaussian family, drawn without the package."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import growthmix as gm

FAMILY_OPTIONS = {
    "censored": {"family": "censored", "bounds": [0, 4]},
    "binomial": {"family": "binomial", "trials": "trials"},
    "ordinal": {"family": "ordinal"},
    "poisson": {"family": "poisson"},
    "negbin": {"family": "negbin"},
    "two-part": {"family": "two-part", "zero": "~ 1"},
}
FORMULA = "y ~ time + (1 | id) | class(2)"


def simulate_sample(family, subject_count=80, effect_sd=0.5):
    rng = np.random.default_rng(3)
    subject, time = np.divmod(np.arange(4 * subject_count), 4)
    group = subject % 2
    eta = np.where(group, 1.8 + 0.4 * time, 0.3 - 0.2 * time)
    eta += rng.normal(0, effect_sd, subject_count)[subject]
    size = len(eta)
    y = {
        "censored": np.clip(rng.normal(eta, 0.6), 0, 4),
        "binomial": rng.binomial(6, expit(eta - 1)),
        "ordinal": np.searchsorted([0, 2, 4], 2 * eta - 1 + rng.logistic(size=size)),
        "poisson": rng.poisson(np.exp(eta)),
        "negbin": rng.poisson(np.exp(eta) * rng.gamma(4, 0.25, size)),
        "two-part": rng.lognormal(eta, 0.5) * (rng.random(size) > 0.25),
    }[family]
    baseline = {"x": group + rng.normal(size=subject_count)[subject], "weight": 1.0 + subject % 3}
    return pd.DataFrame({"id": subject, "time": time, "y": y * 1.0, "trials": 6, **baseline})


@cache
def fit_sample(family, formula=FORMULA):
    return gm.fit(formula, simulate_sample(family), starts=4, threads=1, **FAMILY_OPTIONS[family])
