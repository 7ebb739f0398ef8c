"""Residuals, forecasts, plots and reports for every non-Gaussian family."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from scipy.special import softmax

import growthmix as gm
from family_oracle import ClassModel
from family_samples import FAMILY_OPTIONS, fit_sample, simulate_sample
from growthmix.model.conditional import draw_missing_outcomes
from growthmix.model.moments import create_moments

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
all_families = pytest.mark.parametrize("family", FAMILY_OPTIONS)


def compute_oracle_densities(fit, history, y):
    """The density of an outcome at time 4 at each value of ``y``, given one subject's ``history``."""
    densities, count = np.zeros(len(y)), len(history)
    future = pd.DataFrame({"id": 100 + np.arange(len(y)), "time": 4, "y": y, "trials": 6})
    design = fit.build_new_design(pd.concat([history, future], ignore_index=True))
    for k, probability in enumerate(fit.classify(history).iloc[0], 1):
        oracle = ClassModel(design, fit.params["estimate"], k)
        weights = softmax(oracle.compute_log_integrand(np.arange(count)))
        densities += probability * oracle.compute_densities(np.arange(count, design.n_obs)) @ weights
    return densities


@pytest.mark.parametrize("family", [*FAMILY_OPTIONS, "gaussian"])
def test_quantile_residuals_are_standard_normal_under_the_model(family):
    name = "censored" if family == "gaussian" else family
    fit = fit_sample(name).update(family=family, var="equal")
    data = gm.Population.from_fit(fit).sample(600, seed=1)
    residuals = fit.update(data=data, start=fit, starts=1).quantile_residuals().to_numpy()
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert abs(np.corrcoef(residuals[::4], residuals[1::4])[0, 1]) < 0.12


def test_quantile_residuals_reveal_overdispersion():
    fit = fit_sample("negbin")
    assert fit.update(family="poisson").quantile_residuals().std() > 1.1 > fit.quantile_residuals().std()


@pytest.mark.parametrize(
    ("family", "y", "options"),
    [
        ("binomial", range(7), {"link": "probit"}),
        ("ordinal", range(4), {}),
        ("poisson", range(250), {"zero": "~ 1"}),
        ("poisson", range(120), {"formula": "y ~ time + (time | id)"}),
        ("poisson", range(250), {"formula": "y ~ time + (0 | id) | class(2)"}),
        ("negbin", range(900), {}),
    ],
)
def test_discrete_forecast_matches_the_oracle(family, y, options):
    data, y = simulate_sample(family), np.array(y)
    if "zero" in options:
        data.loc[::5, "y"] = 0
    fit = fit_sample(family).update(data=data, **options)
    history = data[data["id"].isin([4, 5]) & (data["time"] < 3)]
    forecast = fit.forecast(history, pd.DataFrame({"id": [5, 4], "time": 4, "trials": 6}), level=0.8)
    for row, subject in zip(forecast.to_numpy(), [5, 4], strict=True):
        masses = compute_oracle_densities(fit, history[history["id"] == subject], y)
        mean = masses @ y
        np.testing.assert_allclose(row[:2], [mean, np.sqrt(masses @ (y - mean) ** 2)], rtol=0.01)
        np.testing.assert_array_equal(row[2:], y[np.searchsorted(masses.cumsum(), [0.1, 0.9])])


@pytest.mark.parametrize(("family", "upper"), [("censored", 4), ("two-part", 1000)])
def test_continuous_forecast_matches_the_oracle(family, upper):
    fit, history = fit_sample(family), simulate_sample(family).query("id == 4 and time < 3")
    grid = np.geomspace(1e-4, upper - 1e-9, 300)
    mass, *densities = compute_oracle_densities(fit, history, [0, *grid])
    densities = np.array(densities) * (grid if family == "censored" else 1)  # of log(y)
    cdf = mass + np.append(0, np.cumsum((densities[1:] + densities[:-1]) / 2 * np.diff(np.log(grid))))
    forecast = fit.forecast(history, {"time": [4]}).iloc[0]
    assert forecast["lower"] == 0 < mass - 0.025
    assert forecast["upper"] == pytest.approx(np.interp(0.975, cdf, grid), rel=0.01)


def test_curve_forecast_matches_the_oracle():
    fit, history = fit_sample("poisson", "y ~ time + (1 | id)"), simulate_sample("poisson").query("id == 4")
    oracle = ClassModel(fit.build_new_design(history), fit.params["estimate"], 1)
    weights = softmax(oracle.compute_log_integrand(np.arange(4)))
    curves = np.exp(oracle.compute_predictors(np.array([3]))[0][0])
    expected = [weights @ curves, *np.interp([0.025, 0.975], weights.cumsum() - weights / 2, curves)]
    forecast = fit.forecast(history, {"time": [3]}, of="curve")
    np.testing.assert_allclose(forecast[["estimate", "lower", "upper"]].iloc[0], expected, rtol=0.01)


@all_families
def test_imputed_outcomes_have_the_forecast_mean(family):
    fit, history = fit_sample(family, "y ~ time + (1 | id)"), simulate_sample(family).query("id == 5")
    count = 2000
    design = fit.build_new_design(
        history.iloc[np.tile(range(4), count)].assign(id=np.repeat(range(count), 4))
    )
    design.y[3::4] = np.nan
    moments = create_moments(fit.model, fit.phi, design)
    drawn = draw_missing_outcomes(moments, np.zeros(count, int), np.random.default_rng(1))[3::4]
    expected = fit.forecast(history.head(3), history.tail(1)).iloc[0]
    assert drawn.mean() == pytest.approx(expected["estimate"], abs=4 * expected["sd"] / count**0.5)


@all_families
def test_plots_are_on_the_scale_of_the_outcome(family):
    fit = fit_sample(family)
    expected = fit.predict({"time": [0, 3], "trials": [6, 6]})["c1"]
    for kind in ("curves", "means"):
        np.testing.assert_allclose(fit.plot(kind).lines[0].get_ydata()[[0, -1]], expected)
    assert len(fit.plot("individuals")) == 2
    assert len(fit.plot("residuals")) == 3
    pyplot.close("all")


@pytest.mark.parametrize("family", ["ordinal"])
def test_report_states_the_family(family, tmp_path):
    page = fit_sample(family).report(tmp_path / "report.html").read_text()
    assert f"Family: {family}" in page
    assert "Residuals were uncorrelated" not in page


def test_forecast_averages_over_a_missing_covariate():
    data = simulate_sample("poisson")
    data["x"] = (data["id"] % 2).where(data["id"] > 3).map({0: "a", 1: "b"})
    fit = gm.fit("y ~ time + x + (1 | id)", data, family="poisson")
    history = pd.DataFrame({"id": [1, 2, 3], "time": 0, "y": 3, "x": [None, "a", "b"]})
    future = history.drop(columns="y").assign(time=1)
    mixed, *parts = fit.forecast(history, future)[["estimate", "sd"]].to_numpy()
    design = fit.build_new_design(history.tail(2))
    oracle = ClassModel(design, fit.params["estimate"], 1)
    weights = softmax([oracle.compute_log_density(np.array([row])) for row in (0, 1)])  # equal prevalences
    means, sds = np.transpose(parts)
    expected = [weights @ means, np.sqrt(weights @ (sds**2 + means**2) - (weights @ means) ** 2)]
    np.testing.assert_allclose(mixed, expected, rtol=0.01)
