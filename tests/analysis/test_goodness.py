"""Availability of the fit indices. Their values are compared with lavaan in tests/peers."""

import numpy as np
import pytest

import growthmix as gm
import simulated
from growthmix.analysis.goodness import has_saturated_model


@pytest.fixture(scope="module")
def data():
    lines = simulated.mixture(200, [[1, 0.3]], simulated.PSI, 0.4, [1], seed=0)
    return simulated.with_covariates(lines).assign(age=lambda d: d["time"] + 0.1 * d["w"])


def test_saturated_loglik_matches_closed_form():
    data = simulated.two(150, missing=0)
    covariance = np.cov(data["y"].to_numpy().reshape(-1, 5).T, ddof=0)
    fit = gm.fit("y ~ time", data)
    result = fit.goodness()
    assert has_saturated_model(fit)
    assert result.saturated_loglik == pytest.approx(-75 * (np.linalg.slogdet(2 * np.pi * covariance)[1] + 5))
    assert result.baseline_chi_square == pytest.approx(
        -150 * np.log(np.linalg.det(covariance) / covariance.diagonal().prod())
    )
    assert f"{result.chi_square:.3f} on 14 df" in result.summary()


def test_indices_are_invariant_to_units_and_parameterization(data):
    expected = gm.fit("y ~ time + pmax(time - 2, 0) + arm + x:time", data).goodness()
    rescaled = data.assign(
        late=np.maximum(data["time"] - 2, 0), xt=1e6 * data["x"], y=1e-5 * data["y"]
    ).dropna()
    actual = gm.fit("y ~ time + late + arm + xt:time", rescaled.astype({"id": str})).goodness()
    assert actual.df == expected.df == 35 - 13
    assert (actual.chi_square, actual.cfi) == pytest.approx((expected.chi_square, expected.cfi))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ time | class(2), var='equal', starts=10", "for one class"),
        ("y ~ time, reml=True", "reml=True"),
        ("y ~ age", "same time"),
        ("y ~ age, wave='wave'", "same time"),
        ("y ~ time + x + (1 + x | id)", "random slope"),
        ("y ~ time + w", "'w' at every occasion"),
        ("y ~ factor(time) + (0 | id), cor='unstructured', resid='time'", "nothing to test"),
    ],
)
@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_unsupported_models_are_rejected(data, formula, message):
    fit = gm.fit(formula, data.dropna())
    assert not has_saturated_model(fit)
    with pytest.raises(gm.GrowthMixError, match=message):
        fit.goodness()


@pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")
def test_occasions_without_joint_coverage_are_rejected(data):
    fit = gm.fit("y ~ time", data[data["time"] != 4 * (data["id"] % 2)])
    with pytest.raises(gm.DataError, match="observed together"):
        fit.goodness()


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
def test_few_clusters_still_scale_the_statistic(data):
    fit = gm.fit("y ~ time", data.assign(site=data["id"] % 6), cluster="site")
    result = fit.goodness()
    assert fit.se == "robust"
    assert result.scaling != 1
    assert result.chi_square == pytest.approx(2 * (result.saturated_loglik - fit.loglik) / result.scaling)
