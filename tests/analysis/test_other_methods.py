"""Analyses of Bayesian and pooled fits agree with those of the ML fit in large samples."""

from dataclasses import replace

import numpy as np
import pytest

import growthmix as gm
import simulated

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

FORMULA = "y ~ time | class(2), var='equal'"
METHODS = {
    "bayes": {"method": "bayes", "chains": 2, "draws": 400},
    "mi": {"missing": "mi", "imputations": 5},
    "two-stage": {"missing": "two-stage", "imputations": (3, 2)},
}


@pytest.fixture(scope="module")
def data():
    long = simulated.mixture(
        500, [[0, 0.2], [2.2, 0.4]], simulated.PSI, 0.4, [0.6, 0.4], seed=1, missing=0.05
    )
    return long.assign(x=long["true_class"] + np.random.default_rng(7).normal(size=500)[long["id"] - 1])


@pytest.fixture(scope="module")
def fits(data):
    return {name: gm.fit(FORMULA, data, **options) for name, options in (METHODS | {"ml": {}}).items()}


@pytest.mark.parametrize("method", METHODS)
def test_three_step_results_match_ml(fits, data, method):
    for analysis in ("predictors", "distal"):
        actual, ml = (getattr(fits[name], analysis)("x", data).params for name in (method, "ml"))
        assert (abs(actual["estimate"] - ml["estimate"]) < 0.5 * ml["se"]).all()
        np.testing.assert_allclose(actual["se"], ml["se"], rtol=0.15)
    assert gm.crosstab(fits[method], fits["ml"]).agreement > 0.97
    assert fits[method].diagnostics().error_rate == pytest.approx(
        fits["ml"].diagnostics().error_rate, abs=0.01
    )


def test_bayesian_contrast_summarises_draws(fits):
    draws = fits["bayes"].draws
    ratio = draws["c2.time"] / draws["c1.time"]
    row = fits["bayes"].contrast("c2.time / c1.time").table.iloc[0]
    assert row[["estimate", "lower", "upper"]].tolist() == pytest.approx(
        ratio.quantile([0.5, 0.025, 0.975]).tolist()
    )


@pytest.mark.parametrize("method", ["mi", "two-stage"])
def test_pooled_single_parameter_test_matches_t_test(fits, method):
    row, test = fits[method].params.loc["c1.Intercept"], fits[method].test("c1.Intercept")
    assert (test.p, test.denominator_df) == pytest.approx((row["p"], row["df"]))


def test_unsupported_analyses_are_rejected(fits, data):
    with pytest.raises(gm.GrowthMixError, match="plain likelihood"):
        gm.fit("y ~ time", data, **METHODS["bayes"]).goodness()
    with pytest.raises(gm.GrowthMixError, match="saved without"):
        replace(fits["ml"], members=None).distal("x", data)
    with pytest.raises(gm.GrowthMixError, match="mplus=True"):
        replace(fits["mi"], phi_vcov=None).distal("x", data)
