"""Populations, studies, Bayesian fits and imputation for every non-Gaussian family."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import growthmix as gm
from family_samples import FAMILY_OPTIONS, fit_sample, simulate_sample

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
all_families = pytest.mark.parametrize("family", FAMILY_OPTIONS)
LCGA = "y ~ time + (0 | id) | class(2)"
FAMILY_PARAMS = {
    "censored": {"resid": 0.4},
    "ordinal": {"threshold[1]": 0, "threshold[2]": 1.5},
    "negbin": {"dispersion": [0.2, 0.4]},
    "two-part": {"resid": 0.3, "zero.Intercept": [0, -1]},
}


def create_population(family, **params):
    params = {
        "Intercept": [-0.5, 2],
        "time": [-0.2, 0.3],
        "var(Intercept)": 0.2,
        **FAMILY_PARAMS.get(family, {}),
        **params,
    }
    options = FAMILY_OPTIONS[family] | ({"trials": 6} if family == "binomial" else {})
    return gm.Population("y ~ time + (1 | id) | class(2)", params, times=[0, 1, 2, 3], **options)


@all_families
def test_study_recovers_the_population(family):
    estimates = gm.study(
        create_population(family), analyses={"fit": {"starts": 4}}, n=400, replications=4, seed=1, jobs=1
    ).estimates
    assert estimates["truth"].notna().all()
    z = (estimates["estimate"] - estimates["truth"]) / estimates["se"]
    np.testing.assert_allclose(z.groupby(estimates["parameter"]).mean(), 0, atol=2)  # 4 SDs of the mean


def test_ordinal_population_has_the_stated_probabilities():
    population = create_population("ordinal", **{"var(Intercept)": 0})
    first = population.sample(4000, seed=1).query("time == 0 and true_class == 2")["y"]
    np.testing.assert_allclose(
        [(first <= j).mean() for j in (1, 2)], stats.logistic.cdf([-2, -0.5]), atol=0.03
    )
    assert population.params[["c1.Intercept", "threshold[1]"]].tolist() == [-2.5, -2]
    with pytest.raises(gm.FormulaError, match="do not increase"):
        create_population("ordinal", **{"threshold[2]": -1})


def test_separation_of_counts_uses_the_marginal_moments():
    population = create_population("poisson")
    means = np.exp(np.array([[-0.5], [2]]) + np.outer([-0.2, 0.3], range(4)) + 0.1)
    covariance = sum(np.diag(mean) + np.outer(mean, mean) * np.expm1(0.2) for mean in means) / 2
    difference = means[1] - means[0]
    expected = np.sqrt(difference @ np.linalg.solve(covariance, difference))
    assert population.separation().iloc[0, 1] == pytest.approx(expected)
    assert population.separated(2).separation().iloc[0, 1] == pytest.approx(2)
    assert population.accuracy(n=1000) > 0.99


def test_category_labels_survive_simulation_and_imputation():
    labels = ["none", "mild", "moderate", "severe"]
    data = simulate_sample("ordinal")
    data["y"] = pd.Categorical.from_codes(data["y"].astype(int), labels, ordered=True)
    population = gm.Population.from_fit(gm.fit(LCGA, data, family="ordinal", starts=4))
    assert population.sample(50, seed=1, missing=0.2)["y"].dtype == data["y"].dtype
    assert population.accuracy(n=500) > 0.9
    completed = gm.impute(LCGA, data.drop(index=[1, 6]), family="ordinal", imputations=2, starts=4, seed=1)[0]
    assert (len(completed), completed["y"].dtype, completed["y"].isna().sum()) == (320, data["y"].dtype, 0)


@all_families
def test_posterior_is_close_to_the_maximum_likelihood_fit(family):
    data = simulate_sample(family, 160, effect_sd=0)
    ml = gm.fit(LCGA, data, starts=4, var="equal", se="hessian", threads=1, **FAMILY_OPTIONS[family])
    bayes = ml.update(method="bayes", chains=2, draws=300)
    np.testing.assert_allclose((bayes.estimates - ml.estimates) / ml.params["se"], 0, atol=0.6)
    np.testing.assert_allclose(bayes.params["se"] / ml.params["se"], 1, atol=0.25)
    rows = {"time": [0, 3], "trials": [6, 6]}
    np.testing.assert_allclose(
        bayes.predict(rows, bands=True), ml.predict(rows, bands=True), rtol=0.1, atol=0.02
    )
    assert bayes.waic == pytest.approx(ml.aic, abs=5)


def test_posterior_of_thresholds_matches_numerical_integration():
    counts = [7, 2, 11]
    data = pd.DataFrame({"id": np.arange(20) // 2, "y": np.repeat([1, 2, 3], counts)})
    fit = gm.fit("y ~ 1 + (0 | id)", data, family="ordinal", method="bayes", chains=2, draws=2000, threads=1)
    first, gap = np.meshgrid(np.linspace(-4, 3, 200), np.linspace(0.005, 4, 200))
    cdf = stats.logistic.cdf([first, first + gap])
    density = cdf[0] ** 7 * (cdf[1] - cdf[0]) ** 2 * (1 - cdf[1]) ** 11
    for name, value in (("Intercept", -first), ("threshold[2]", gap)):
        mean, sd = map(float, fit.priors[f"{name} - threshold[1]"].removeprefix("normal(")[:-1].split(","))
        density *= stats.norm.pdf(value, mean, sd)
    expected = [np.average(value, weights=density) for value in (first, first + gap)]
    np.testing.assert_allclose(fit.params["mean"], expected, atol=0.04)


def test_posterior_is_finite_for_a_class_without_events():
    data = simulate_sample("poisson", 40)
    data["y"] = 1.0 * (data["y"] > 8) * (data["id"] % 2)
    fit = gm.fit(LCGA, data, family="binomial", method="bayes", chains=2, draws=200, starts=4, threads=1)
    mean, sd = map(float, fit.priors["Intercept"].removeprefix("normal(")[:-1].split(","))
    assert (
        mean - 4 * sd
        < fit.params.loc["c1.Intercept", "lower"]
        < fit.params.loc["c1.Intercept", "estimate"]
        < -2
    )


@pytest.mark.parametrize("family", ["ordinal", "negbin"])
def test_posterior_with_random_effects_covers_the_estimates(family):
    ml, data = fit_sample(family).update(var="equal"), simulate_sample(family).drop(index=[1, 6])
    bayes = ml.update(data=data, method="bayes", chains=2, draws=100, warmup=60, order="Intercept")
    np.testing.assert_allclose((bayes.estimates - ml.estimates) / bayes.params["se"], 0, atol=1.5)
    assert (bayes.missing_outcomes(3, seed=1) % 1 == 0).all(axis=None)


@all_families
def test_two_stage_imputation_agrees_with_fiml(family):
    data = simulate_sample(family, effect_sd=0)
    data.loc[3::7, "y"] = np.nan
    fiml = gm.fit(LCGA, data, starts=4, var="equal", threads=1, **FAMILY_OPTIONS[family])
    pooled = fiml.update(missing="two-stage", imputations=(8, 2), chains=2, draws=100)
    np.testing.assert_allclose((pooled.estimates - fiml.estimates) / fiml.params["se"], 0, atol=0.7)
