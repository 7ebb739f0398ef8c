"""A population keeps the state of the fit that it is created from."""

from dataclasses import replace

import numpy as np
import pytest

import growthmix as gm
from growthmix.simulation.separation import compute_outcome_distance

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
FORMULA = "y ~ time + x | class(2, ~ x)"
OPTIONS = {"var": "equal", "threads": 1}


def draw_weighted_sample(jitter=0):
    """Return simulated data in which subjects with x == 1 are oversampled by a factor of 6."""
    params = {"Intercept": [0, 5], "time": [0, 1], "x": [0, 3], "c1.member(x)": 2, "c1.member(Intercept)": -1}
    params |= {"var(Intercept)": 1, "var(time)": 0.1, "resid": 1}
    population = gm.Population(FORMULA, params, times=range(4), jitter=jitter, covariates={"x": [0, 1]})
    return population.sample(300, seed=1).assign(w=lambda data: 6.0 - 5 * data["x"])


@pytest.mark.parametrize(("jitter", "options"), [(0, {}), (0, {"times": [0, 5]}), (0.3, {})])
def test_subjects_are_drawn_by_sampling_weight(jitter, options):
    data = draw_weighted_sample(jitter)
    fit = gm.fit(FORMULA, data, weights="w", starts=10, **OPTIONS)
    population = gm.Population.from_fit(fit, **options)
    sample = population.sample(10_000, seed=1)
    assert sample["x"].mean() == pytest.approx(np.average(data["x"], weights=data["w"]), abs=0.015)
    np.testing.assert_allclose(population.shares, fit.shares, atol=0.015)


def test_class_distance_uses_sampling_weights():
    fit = gm.fit(FORMULA, draw_weighted_sample(), weights="w", starts=10, **OPTIONS)
    design = fit.members.design
    replicated = design.select_subjects(np.repeat(np.arange(design.n_subjects), design.weights.astype(int)))
    replicated = replace(replicated, weights=None)
    actual, expected = (
        compute_outcome_distance(fit.model, fit.phi, d, 0, 1, include_covariance=True)
        for d in (design, replicated)
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("reference", [1, 2])
def test_class_order_and_reference_class_are_kept(reference):
    fit = gm.fit(FORMULA, draw_weighted_sample(), reference=reference, starts=10, **OPTIONS).relabel([2, 1])
    population = gm.Population.from_fit(fit)
    np.testing.assert_allclose(population.params[fit.params.index], fit.params["estimate"], atol=0.015)
    result = gm.study(population, {"n": [1000]}, {"a": {"starts": 10}}, replications=1, seed=1, jobs=1)
    assert result.estimates["parameter"].tolist() == fit.params.index.tolist()
    assert result.estimates.eval("abs(estimate - truth) < 4 * se").all()


def test_params_of_bayesian_population_generate_its_samples():
    fit = gm.fit(FORMULA, draw_weighted_sample(), method="bayes", chains=1, draws=50, **OPTIONS)
    population = gm.Population.from_fit(fit)
    params = population.params.drop(["c1.share", "c2.share"])
    restated = gm.Population(FORMULA, params, times=range(4), covariates={"x": [0, 1]})
    np.testing.assert_allclose(
        population.model.to_user_rows(population.phi)[:, :3], restated.model.to_user_rows(restated.phi)[:, :3]
    )
    np.testing.assert_allclose(population.separation("effects"), restated.separation("effects"))


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_study_supports_several_id_columns(jitter):
    data = draw_weighted_sample(jitter).assign(site=lambda d: d["id"] % 3, id=lambda d: d["id"] // 3)
    population = gm.Population.from_fit(gm.fit(FORMULA, data, id=["id", "site"], starts=10, **OPTIONS))
    result = gm.study(population, {"n": [200]}, {"a": {"starts": 10}}, replications=1, seed=1, jobs=1)
    assert result.fits["accuracy"].item() > 0.9
