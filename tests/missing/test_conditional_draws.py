"""Draws of missing outcomes, against the conditional normal distribution computed with NumPy."""

from dataclasses import replace

import numpy as np
import pytest

import growthmix as gm
import oracle
import simulated
from growthmix.model.conditional import draw_missing_outcomes
from growthmix.model.moments import Moments

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ time | class(2), var='free'",
        "y ~ time + (0 | id) | class(2), var='2B'",
        "y ~ time + (1 | id) | class(2), var='1A', cor='ar1'",
        "y ~ time | class(2), var='2C', cor='ar1', fix={'rho': -0.4}",
        "y ~ time + (0 | id) | class(2), var='2B', cor='cs'",
        "y ~ time + (0 | id) | class(2), var='2C', cor='unstructured'",
        "y ~ time | class(2), var='2C', scores='free', fix={'resid[0]': 0, 'var(time)': 0}",
    ],
)
@pytest.mark.parametrize("gaps", [[1, 4], [0, 1, 2, 3, 4]])
def test_draws_have_the_conditional_mean_and_covariance(formula, gaps):
    fit, copies = gm.fit(formula, simulated.two(200, missing=0), starts=10), 10_000
    design = fit.members.design.select_subjects(np.zeros(2 * copies, dtype=int))
    is_missing = np.isin(np.arange(5), gaps)
    y = design.y[:5]
    incomplete = replace(design, y=np.where(np.tile(is_missing, 2 * copies), np.nan, design.y))
    classes = np.arange(2 * copies) % 2
    drawn = draw_missing_outcomes(
        Moments(fit.model, fit.phi, incomplete), classes, np.random.default_rng(0)
    ).reshape(-1, 5)
    assert (drawn[:, ~is_missing] == y[~is_missing]).all()
    for k in range(2):
        mean, sigma, _, _ = oracle.compute_class_moments(
            design, dict(fit.params["estimate"]), k + 1, slice(0, 5)
        )
        gain = sigma[np.ix_(is_missing, ~is_missing)] @ np.linalg.inv(sigma[np.ix_(~is_missing, ~is_missing)])
        covariance = sigma[np.ix_(is_missing, is_missing)] - gain @ sigma[np.ix_(~is_missing, is_missing)]
        centred = drawn[classes == k][:, is_missing] - mean[is_missing] - gain @ (y - mean)[~is_missing]
        whitened = centred @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        assert np.abs(whitened.mean(axis=0)).max() < 4 / np.sqrt(copies)
        assert np.abs(np.cov(whitened.T) - np.eye(len(gaps))).max() < 6 / np.sqrt(copies)
