"""The sampler targets the correct posterior. benchmarks/calibration.py runs longer versions."""

import numpy as np
import pytest

import growthmix as gm
import simulated
from growthmix.core import native
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.results.diagnostics import ChainDiagnostics
from sampler_calibration import SCENARIOS, Calibration, compute_label_invariants, compute_uniformity_p_values


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_true_parameter_ranks_are_uniform(scenario):
    assert compute_uniformity_p_values(Calibration(scenario, chains=1).simulate_ranks(60)).min() > 0.01


def test_calibration_detects_wrong_conditional():
    calibration = Calibration("named priors", chains=1)
    calibration.inject_df_error(60)
    assert compute_uniformity_p_values(calibration.simulate_ranks(120)).min() < 0.001


def estimate_posterior_means(calibration, conjugates):
    """Means and Monte Carlo errors of label-invariant quantities, with all conjugate steps enabled."""
    model, prior = calibration.model, calibration.prior
    evaluator = LikelihoodEvaluator(calibration.design, model)
    sampler = native.Sampler(
        evaluator.create_likelihood(model),
        model.create_parameter_map("open"),
        prior.density,
        conjugates,
        1,
        1,
        None,
    )
    assert sampler.start_chains([model.create_initial_phi()], prior.exchangeable_sets, False)
    sampler.warm_up(300)
    x = np.column_stack(
        list(compute_label_invariants(evaluator, model, sampler.run_iterations(8000, True).phi.T).values())
    )
    return x.mean(axis=0), x.std(axis=0) / np.sqrt(ChainDiagnostics.from_draws(x[None]).bulk)


def compute_max_discrepancy(calibration):
    """The largest difference, in standard errors, between conjugate and Hamiltonian-only sampling."""
    a, a_error = estimate_posterior_means(calibration, calibration.prior.conjugates)
    b, b_error = estimate_posterior_means(calibration, native.ConjugatePriors(False, [], []))
    return np.abs((a - b) / np.hypot(a_error, b_error)).max()


@pytest.mark.parametrize(
    ("scenario", "subjects"), [("free", 80), ("individual times", 80), ("named priors", 30)]
)
def test_conjugate_draws_agree_with_hamiltonian_moves(scenario, subjects):
    """Under the default prior an empty class's Psi has no mean, so there the classes must not empty."""
    assert compute_max_discrepancy(Calibration(scenario, subjects=subjects)) < 4


def test_comparison_detects_one_extra_degree_of_freedom():
    calibration = Calibration("named priors")
    calibration.inject_df_error(1)
    assert compute_max_discrepancy(calibration) > 4


def test_temporarily_empty_class_does_not_inflate_forecasts():
    data = simulated.two(30)
    fit = gm.fit("y ~ time | class(2), var='free'", data, method="bayes", draws=3000)
    assert fit.draws.filter(like="var(time)").max(axis=None) > 1000
    first = data[data["time"] == 0].dropna()
    assert fit.forecast(first, first.assign(time=4))["sd"].max() < 2 * data["y"].std()


def test_posterior_is_finite_under_separation():
    data = simulated.two(60).eval("marker = id + 60.001 * (true_class == 2)")
    fit = gm.fit("y ~ time | class(2, ~ marker), var='equal'", data, method="bayes")
    assert fit.converged
    assert -1 < fit.params["lower"]["c1.member(marker)"] < fit.params["upper"]["c1.member(marker)"] < 0
