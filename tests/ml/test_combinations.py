"""Pairs of options: each is rejected with a message, or gives a fit that matches the oracle."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import feature_matrix
import growthmix as gm
import oracle

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

MISSING = {"listwise": {"missing": "listwise"}, "class-dependent": {"missing": "class-dependent"}}
FEATURES = feature_matrix.FEATURES | MISSING
REJECTED = {
    ("auto", "fix variance"): "Give var",
    ("proportional", "lcga"): "the model has none",
    ("proportional", "toeplitz"): "the model has none",
    ("proportional", "cs"): "the model has none",
    ("proportional", "unstructured"): "the model has none",
    ("fix variance", "cs"): "not a parameter",
    ("fix variance", "unstructured"): "not a parameter",
    ("lcga", "fix variance"): "not a parameter",
    ("fix variance", "toeplitz"): "not a parameter",
    ("fix share", "predictors"): "depends on the class predictors",
    ("fix share", "one class"): "not a parameter",
    ("fix share", "reml"): "not a parameter",
    ("fix", "reml"): "integrates the fixed effects out",
    ("equal", "one class"): "alone",
    ("equal", "reml"): "alone",
    ("start", "one class"): "classes run from 1 to 1",
    ("start", "reml"): "classes run from 1 to 1",
    ("scores", "own times"): "varies within the waves",
    ("scores", "reml"): "known fixed-effect columns",
    ("reml", "weights"): "no sandwich errors",
    ("reml", "cluster"): "no sandwich errors",
    ("reml", "robust"): "no sandwich errors",
    ("reml", "known"): "for one class",
    ("reml", "partly known"): "for one class",
    **{(name, "no occasions"): "needs occasions" for name in ("resid", "toeplitz", "unstructured", "scores")},
    **{("no occasions", name): "needs occasions" for name in MISSING},
}
PAIRS = [(a, b) for a, b in combinations(FEATURES, 2) if not FEATURES[a].keys() & FEATURES[b].keys()]


@pytest.fixture(scope="module")
def data():
    return feature_matrix.make_data(80, missing=0.08)


def fit_with(data, *features):
    return feature_matrix.fit_features(data, {"se": "hessian"}, *features)


def assert_likelihood_matches(fit, data):
    """Assert that the log-likelihood and the standard errors match the oracle's."""
    design, options, estimate = fit.members.design, fit.model.spec.options, fit.params["estimate"]
    singular = any("singular" in str(warning) for warning in fit.warnings)
    if singular or options.reml or options.se == "none" or options.psi == "proportional":
        assert oracle.compute_loglik(design, estimate, options.reml) == pytest.approx(fit.loglik, abs=1e-4)
        return
    plain = fit if fit.se == "hessian" else fit.update(se="hessian", cluster=None)
    vcov, se = plain.vcov().to_numpy(), plain.params["se"].to_numpy()
    mix = np.random.default_rng(0).normal(size=len(se)) / np.where(se > 0, se, np.inf)
    mix /= np.sqrt(mix @ vcov @ mix)
    up, down = (oracle.compute_weighted_logliks(design, estimate + h * vcov @ mix) for h in (0.01, -0.01))
    assert 2 * fit.loglik - up.sum() - down.sum() == pytest.approx(0.01**2, rel=0.02)
    if options.se == "hessian":
        return
    if fit.se == "hessian":
        assert "robust ones need more" in dict(fit.notes)["Standard errors"]
        return
    if "jackknife" in dict(fit.notes)["Standard errors"]:  # the oracle computes the sandwich
        fit = fit.update(survey_adjustment=False)
    units = data.groupby("id")[options.cluster or "id"].first()[design.ids].to_numpy()
    scores = pd.Series((up - down) / 0.02).groupby(units).sum()
    correction = len(scores) / (len(scores) - 1) if options.cluster else 1
    assert mix @ fit.vcov().to_numpy() @ mix == pytest.approx(correction * scores @ scores, rel=0.005)


def assert_features_applied(name, fit, data):
    if name == "listwise":
        visits = data.dropna(subset=["y", *fit.params.index.intersection(["lacking"])])["id"].value_counts()
        assert set(fit.posterior.index) == set(visits.index[visits == 5])
    elif name == "class-dependent":
        assert len(fit.params.filter(like="observed", axis=0)) == fit.n_classes
    elif name == "start":
        assert fit.search.starts["kind"].iloc[0] == "given"
    else:
        feature_matrix.assert_feature_applied(name, fit, data)


def assert_subject_predictions_match(fit, data):
    """Curves, random effects, fitted values and a forecast, against the oracle's moments."""
    design, estimate = fit.members.design, fit.params["estimate"]
    i = int(np.diff(design.row_offsets).argmax())
    rows = slice(design.row_offsets[i], design.row_offsets[i + 1])
    own, y, name = data.iloc[design.rows[rows]], design.y[rows], design.ids[i]
    curves, forecasts = fit.predict(own, bands=fit.se != "none"), []
    for k in range(1, fit.n_classes + 1):
        mean, covariance, z, psi = oracle.compute_class_moments(design, estimate, k, rows)
        assert curves[f"c{k}"].to_numpy() == pytest.approx(mean, abs=1e-5)
        assert fit.se == "none" or (curves[f"c{k}_lower"] < curves[f"c{k}_upper"]).all()
        forecasts.append(
            mean[-1] + covariance[-1, :-1] @ np.linalg.solve(covariance[:-1, :-1], (y - mean)[:-1])
        )
        if k == fit.classes[name]:
            effects = psi @ z.T @ np.linalg.solve(covariance, y - mean)
            assert fit.ranef().loc[name].to_numpy() == pytest.approx(effects, rel=1e-4, abs=1e-5)
            residuals = fit.residuals()[own.index].to_numpy()
            assert residuals == pytest.approx(y - mean - z @ effects, abs=1e-4)
    weights = fit.classify(own[:-1]).iloc[0].to_numpy()
    if len(observed := estimate.filter(like="observed")):  # to a forecast, the last visit is not yet missed
        weights = weights / (1 - observed.to_numpy())
    expected = np.average(forecasts, weights=weights)
    assert fit.forecast(own[:-1], own[-1:])["estimate"].item() == pytest.approx(expected, abs=1e-4)
    assert fit.classify(own).iloc[0].to_numpy() == pytest.approx(fit.posterior.loc[name].to_numpy(), abs=1e-8)


def assert_relabelling_invariant(fit):
    options = fit.model.spec.options
    if fit.n_classes == 1:
        return
    if options.known or any(name.startswith("c1.") for name in options.fix or ()):
        with pytest.raises(gm.GrowthMixError, match="tell apart"):
            fit.relabel([2, 1])
        return
    swapped = fit.relabel([2, 1])
    some = fit.members.design.select_subjects(np.arange(8))
    after, before = (oracle.compute_subject_logliks(some, one.params["estimate"]) for one in (swapped, fit))
    assert after == pytest.approx(before, abs=1e-5)
    assert swapped.params["se"]["c1.time"] == pytest.approx(fit.params["se"]["c2.time"], nan_ok=True)


@pytest.mark.parametrize("pair", PAIRS, ids=" + ".join)
def test_option_pair(data, pair):
    features = [FEATURES[name] for name in pair]
    if pair in REJECTED:
        with pytest.raises(gm.GrowthMixError, match=REJECTED[pair]):
            fit_with(data, *features)
        return
    fit, data = fit_with(data, *features)
    fit = pickle.loads(pickle.dumps(fit))
    for name in pair:
        assert_features_applied(name, fit, data)
    assert_likelihood_matches(fit, data)
    assert_subject_predictions_match(fit, data)
    assert_relabelling_invariant(fit)
    assert f"{fit.loglik:.3f}" in str(fit.summary())
    assert not [w for w in fit.warnings if "determine" in str(w) or "stationary" in str(w)]


@pytest.mark.parametrize("name", FEATURES)
def test_fit_restarts_from_own_estimates_and_simulates(data, name):
    fit, _ = fit_with(data, FEATURES[name])
    assert fit.update(start=fit, starts=1).loglik >= fit.loglik - 1e-5
    assert fit.build_new_design(fit.simulate(seed=1)).n_obs == fit.n_obs
