"""The optimized forecast computations, against direct ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import growthmix as gm
import oracle
import simulated
from growthmix.model import conditional
from growthmix.results import prediction

RESIDUALS = {
    "independent": {},
    "compound": {"cor": "cs", "fix": {"rho": 0.3}},
    "negative compound": {"cor": "cs", "fix": {"rho": -0.1}},
    "autoregressive": {"cor": "ar1", "fix": {"rho": 0.6}},
    "alternating": {"cor": "ar1", "fix": {"rho": -0.3}},
}


def run_both_methods(call, monkeypatch):
    """The results of ``call`` when conditioning on random effects, and when conditioning on visits."""
    monkeypatch.setattr(conditional, "_MIN_VARIANCE_RATIO", np.inf)
    direct = call()
    monkeypatch.undo()
    monkeypatch.delattr(conditional, "_condition_densely")
    return call(), direct


@pytest.mark.parametrize("of", ["outcome", "curve"])
@pytest.mark.parametrize("effects", ["0", "1", "time"])
def test_conditioning_on_effects_agrees_with_conditioning_on_visits(effects, of, monkeypatch):
    data = simulated.two(150)
    fit = gm.fit(f"y ~ time + ({effects} | id) | class(2)", data, resid="class:time", starts=10)
    history = data[data["time"] < 3].dropna()
    future = data[data["id"].isin(history["id"])].eval("time = time + 0.5")[::-1]
    optimized, direct = run_both_methods(lambda: fit.forecast(history, future, of=of), monkeypatch)
    np.testing.assert_allclose(optimized, direct, rtol=1e-8, atol=1e-8)


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
@pytest.mark.parametrize("residuals", RESIDUALS)
@pytest.mark.parametrize("effects", ["0", "0 + time", "0 + time + I(time^2)"])
def test_conditioning_methods_agree_with_correlated_residuals(effects, residuals, monkeypatch):
    data = simulated.two(150)
    fit = gm.fit(f"y ~ time + ({effects} | id) | class(2)", data, var="2C", starts=10, **RESIDUALS[residuals])
    history = data[data["time"].between(1, 3)].dropna()
    rows = data[data["id"].isin(history["id"])]
    future = pd.concat([rows, rows.eval("time = time + 0.3")], ignore_index=True)[::-1]

    def forecasts():
        both = pd.concat([fit.forecast(history, future, of=of) for of in ("outcome", "curve")])
        return both.assign(variance=both["sd"] ** 2)[["estimate", "variance"]]

    np.testing.assert_allclose(*run_both_methods(forecasts, monkeypatch), rtol=1e-8, atol=1e-8)


def test_off_grid_subjects_use_their_own_lags():
    data = simulated.two(150)
    fit = gm.fit("y ~ time | class(2), var='equal', cor='ar1'", data, fix={"rho": 0.6}, starts=10)
    new = simulated.two(40, seed=1, jitter=0.45)
    expected = oracle.compute_posterior(fit.build_new_design(new), fit.params["estimate"])
    np.testing.assert_allclose(fit.classify(new)[["c1", "c2"]], expected, rtol=1e-7)


def test_negative_rho_is_continuous_off_grid():
    data = simulated.two(150)
    fit = gm.fit("y ~ time | class(2), var='equal', cor='ar1'", data, fix={"rho": -0.6}, starts=10)
    on, off = (fit.classify(data.assign(time=data["time"] * factor))["c1"] for factor in (1, 1 + 1e-6))
    np.testing.assert_allclose(on, off, atol=1e-4)


@pytest.mark.parametrize("probability", [1e-6, 0.025, 0.4, 0.975])
def test_mixture_quantiles_are_accurate_for_separated_or_narrow_modes(probability):
    rng = np.random.default_rng(0)
    weights, means = rng.dirichlet([0.3] * 3, 40), 10 * rng.normal(size=(40, 3))
    sds = np.exp(3 * rng.normal(size=(40, 3)))
    sds[:10, 0] = 1e-100

    def excess(x, w, mean, sd):
        return w @ norm.cdf(x, mean, sd) - probability

    roots = [brentq(excess, -1e6, 1e6, row, maxiter=500) for row in zip(weights, means, sds, strict=True)]
    actual = prediction.compute_mixture_quantile(weights, means, sds, probability)
    np.testing.assert_allclose(actual, roots, rtol=1e-7, atol=1e-7)
