"""The sampler and the imputation methods with every feature: rejected with a message, or checked two ways.

The results must match the reference likelihood or the completed data exactly, and lie near the maximum
likelihood fit, which tests/ml/test_combinations.py checks against the oracle.
"""

from functools import cache

import numpy as np
import pytest

import feature_matrix
import growthmix as gm
import oracle
from feature_matrix import FEATURES

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

DATA = feature_matrix.make_data(200, missing=0.1)
BAYES = {"method": "bayes", "chains": 2, "warmup": 100, "draws": 150}
METHODS = {
    "bayes": BAYES,
    "bayes, listwise": BAYES | {"missing": "listwise"},
    "bayes, class-dependent": BAYES | {"missing": "class-dependent"},
    "mi": {"missing": "mi", "imputations": 5},
    "mi, one class": {"missing": "mi", "imputations": 5, "covariate": "baseline"},
    "two-stage": {"missing": "two-stage", "imputations": (5, 2)},
}
ONLY_ML = dict.fromkeys(["weights", "cluster"], "for ML only")
NOT_BAYES = ONLY_ML | dict.fromkeys(["reml", "robust", "no errors", "inadmissible"], "ML.? only")
NO_GRID = {"no occasions": "wave="}
NOT_POOLED = ONLY_ML | {"no errors": "pools standard errors"}
REJECTED = {
    "bayes": NOT_BAYES,
    "bayes, listwise": NOT_BAYES | NO_GRID,
    "bayes, class-dependent": NOT_BAYES | NO_GRID,
    "mi": NOT_POOLED,
    "mi, one class": NOT_POOLED,
    "two-stage": NOT_POOLED,
}


def get_method_options(method):
    errors = {} if "method" in METHODS[method] else {"se": "hessian"}
    return METHODS[method] | errors | {"seed": 0, "starts": 16}


@cache
def fit_ml_reference(name, missing, covariate):
    options = {"se": "hessian", "missing": missing, "starts": 30, "covariate": covariate}
    return feature_matrix.fit_features(DATA, options, FEATURES[name])[0]


def assert_draw_matches_oracle(fit):
    """At one draw, the sampler's likelihood is the oracle's."""
    some = fit.members.design.select_subjects(np.arange(12))
    result = fit.create_evaluator(some).evaluate_subjects(fit.model, fit.phi_draws[-1, -1]).loglik
    assert result == pytest.approx(oracle.compute_subject_logliks(some, fit.draws.iloc[-1]), abs=1e-5)


def assert_completed_set_matches(fit, method, name):
    """The last imputation's estimates are those of a plain fit to that completed set."""
    formula, data, options = feature_matrix.build_request(DATA, get_method_options(method), FEATURES[name])
    completed = gm.impute(formula, data, **options)[-1]
    options |= {"missing": None, "imputations": None} | ({"var": fit.var} if name == "auto" else {})
    options |= {"known": ".class"} if method == "two-stage" else {}
    own = gm.fit(formula, completed, **options).params
    assert fit.by_imputation.iloc[-1].to_numpy() == pytest.approx(own["estimate"], rel=1e-3, abs=1e-4)
    errors = np.sqrt(fit.each_covariance.reshape(-1, len(own), len(own))[-1].diagonal())
    free = (own["status"] == "").to_numpy()
    assert errors[free] == pytest.approx(own["se"][free], rel=1e-2)


def assert_near_ml(fit, reference):
    """Over the free parameters, in the reference's standard errors. A few draws leave much noise."""
    free = reference.params["status"] == ""
    if hasattr(fit, "draws"):  # a uniform prior on a whole correlation matrix shrinks its entries
        free &= ~free.index.str.contains(r"rho\[.*,")
    actual, expected_values = fit.params[free], reference.params[free]
    shifts = (actual["estimate"] - expected_values["estimate"]) / expected_values["se"]
    assert np.sqrt(np.mean(shifts.to_numpy() ** 2)) < 0.6
    assert shifts.abs().max() < 2
    assert abs(np.log(actual["se"] / expected_values["se"]).to_numpy().mean()) < np.log(1.3)


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("method", METHODS)
def test_method_with_feature(method, name):
    if name in REJECTED[method]:
        with pytest.raises(gm.GrowthMixError, match=REJECTED[method][name]):
            feature_matrix.fit_features(DATA, get_method_options(method), FEATURES[name])
        return
    fit, data = feature_matrix.fit_features(DATA, get_method_options(method), FEATURES[name])
    feature_matrix.assert_feature_applied(name, fit, data)
    requested, sampled = METHODS[method], "method" in METHODS[method]
    if sampled:
        assert_draw_matches_oracle(fit)
    else:
        assert_completed_set_matches(fit, method, name)
    reference = fit_ml_reference(
        name, requested.get("missing") if sampled else None, requested.get("covariate", "w")
    )
    if name == "lacking" and not sampled:
        assert fit.n_subjects == 200 > reference.n_subjects
    else:
        assert fit.n_obs == reference.n_obs
    if "one-class" in dict(fit.notes).get("Missing data", ""):
        assert method == "mi, one class"
    elif method == "mi, one class":
        assert name in ("lacking", "known", "partly known", "own times", "no occasions")
    if name == "inadmissible" and method != "mi, one class":
        assert any("drawn from an admissible" in str(warning) for warning in fit.warnings)
    else:
        assert_near_ml(fit, reference)


@pytest.mark.parametrize("method", ["bayes", "mi", "two-stage"])
def test_start_selects_mode(method):
    """The fixed coefficient suits both classes, so it tells them apart but lets either be the upper one."""
    upper, lower = {"Intercept": 5.5, "time": 0.7}, {"Intercept": 0, "time": 1.2}
    for first, second in ((upper, lower), (lower, upper)):
        start = {f"c{k}.{name}": x for k, line in ((1, first), (2, second)) for name, x in line.items()}
        options = {"start": start | {"var(Intercept)": 0.6}, "fix": {"c1.w": 0.2}, "starts": 1}
        fit, _ = feature_matrix.fit_features(DATA, get_method_options(method), options)
        assert fit.params.loc["c1.Intercept", "estimate"] == pytest.approx(first["Intercept"], abs=0.6)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "mi, one class"])
@pytest.mark.parametrize("name", ["priors", "order"])
def test_sampler_options_apply_to_every_sampling_method(method, name):
    options = {"priors": {"priors": {"w": ("normal", 2, 0.01)}}, "order": {"order": "-Intercept"}}[name]
    fit, _ = feature_matrix.fit_features(DATA, get_method_options(method), options)
    estimate = fit.params["estimate"]
    if name == "order":
        assert estimate["c1.Intercept"] > estimate["c2.Intercept"] + 3
    else:  # under imputation the prior shapes only the tenth of the outcomes that are drawn
        assert estimate[["c1.w", "c2.w"]].mean() > (1.5 if "bayes" in method else 0.33)
