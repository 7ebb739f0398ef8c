"""Standard errors where random effects are perfectly correlated or have no variance."""

import numpy as np
import pytest

import growthmix as gm

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")
PARAMS = {"Intercept": 0, "time": 1, "var(Intercept)": 1, "var(time)": 0.01, "resid": 1}


@pytest.fixture(scope="module")
def singular():
    """Fits with a correlation of 1 or -1, to simulated data in which it is 0."""
    population = gm.Population("y ~ time", PARAMS, times=range(4))
    fits = [gm.fit("y ~ time", population.sample(100, seed=seed), se="robust") for seed in range(150)]
    return [fit for fit in fits if "perfectly correlated" in str(fit.warnings)]


def test_perfect_correlation_is_not_significant(singular):
    p = np.array([fit.params["p"]["cov(Intercept,time)"] for fit in singular])
    assert len(p) > 50
    assert (p < 0.05).mean() < 0.05


def test_boundary_errors_match_unbounded_fit(singular):
    ratios = [fit.params["se"] / fit.update(admissible=False).params["se"] for fit in singular[:20]]
    np.testing.assert_allclose(np.median(ratios, axis=0), 1, atol=0.1)


@pytest.mark.parametrize(
    "random", ["time + I(time^2) | id", "time + I(time^2) || id"], ids=["correlated", "uncorrelated"]
)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_boundary_coefficient_errors_are_generalized_least_squares(random, missing):
    population, checked_count = gm.Population("y ~ time", PARAMS, times=range(5)), 0
    for seed in range(8):
        data = population.sample(12, seed=seed, missing=missing).dropna()
        fit = gm.fit(f"y ~ time + I(time^2) + ({random})", data)
        if "Boundary" not in str(fit.warnings):
            continue
        row = fit.model.to_user_rows(fit.phi)[0]
        psi, information = fit.model.layout.get_random_covariance(row), 0
        for _, times in data.groupby("id")["time"]:
            x = np.vander(times.to_numpy(float), 3, increasing=True)
            covariance = x @ psi @ x.T + fit.params["estimate"]["resid"] * np.eye(len(x))
            information += x.T @ np.linalg.solve(covariance, x)
        np.testing.assert_allclose(
            fit.params["se"][:3], np.linalg.inv(information).diagonal() ** 0.5, rtol=1e-4
        )
        assert fit.params["se"].drop(list(fit.boundary)).gt(0).all()
        checked_count += 1
    assert checked_count > 4
