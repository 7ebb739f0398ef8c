"""The posterior matches Stan's under the same priors. benchmarks/stan_posterior.py wrote stan.json."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
from growthmix.results.diagnostics import ChainDiagnostics

STAN = json.loads(Path(__file__).with_name("stan.json").read_text())


def get_stan_priors(centre, spread, noise):
    return {
        "Intercept": gm.priors.normal(centre[0], 2 * spread[0]),
        "time": gm.priors.normal(centre[1], 2 * spread[1]),
        "var(Intercept)": gm.priors.half_t(4, spread[0]),
        "var(time)": gm.priors.half_t(4, spread[1]),
        "psi": gm.priors.lkj(2),
        "resid": gm.priors.inverse_gamma(1, 0.02 * noise),
        "share": gm.priors.dirichlet(10),
    }


@pytest.mark.parametrize(
    ("name", "classes", "var", "priors", "draws"),
    [
        ("two", 2, "equal", get_stan_priors([44.4, 3.5], [6.5, 2.3], 15), 5000),
        ("three", 3, "free", get_stan_priors([1.4, 0], [1.8, 0.4], 0.5), 2000),
    ],
)
def test_means_and_sds_match_within_monte_carlo_error(reference, name, classes, var, priors, draws):
    data = pd.read_csv(reference / "data" / f"{name}.csv")
    options = {"var": var, "priors": priors, "order": "Intercept", "draws": draws}
    fit = gm.fit(f"y ~ time | class({classes})", data, method="bayes", **options)
    x = fit.draws[list(STAN[name])].to_numpy().reshape(4, draws, -1)
    mean, mean_error, sd, sd_error = np.array(list(STAN[name].values())).T
    squares = (x - x.mean(axis=(0, 1))) ** 2
    actual = np.sqrt(squares.mean(axis=(0, 1)))
    actual_error = (
        squares.std(axis=(0, 1)) / np.sqrt(ChainDiagnostics.from_draws(squares).bulk) / (2 * actual)
    )
    mean_z = (x.mean(axis=(0, 1)) - mean) / np.hypot(
        mean_error, actual / np.sqrt(ChainDiagnostics.from_draws(x).bulk)
    )
    sd_z = (actual - sd) / np.hypot(sd_error, actual_error)
    print(f"{name}: largest |z| {abs(mean_z).max():.1f} (means), {abs(sd_z).max():.1f} (SDs)")
    assert np.abs([mean_z, sd_z]).max() < 3.5
