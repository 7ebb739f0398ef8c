"""Known classes, correlated residuals and REML, against lme4 and nlme."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

import growthmix as gm
import oracle

NLME = json.loads(Path(__file__).with_name("figures.json").read_text())["nlme"]
REML = {
    "reml": "y ~ time + x + w + (time | id)",
    "reml_age": "y ~ age + I(age^2) + factor(group) + (age | id)",
    "reml_intercept": "y ~ time + (1 | id)",
}


def assert_estimates(fit, peer, prefix=""):
    params = fit.params
    for name, (estimate, se) in peer["fixed"].items():
        assert params.loc[prefix + name, "estimate"] == pytest.approx(estimate, abs=1e-3 * se), name
    for name, estimate in peer["variances"].items():
        row = params.loc[prefix + name]
        tolerance = 1e-5 if row["status"] == "boundary" else 2e-3 * row["se"]
        assert row["estimate"] == pytest.approx(estimate, abs=tolerance), name


def compute_share_loglik(panel):
    sizes = panel.groupby("group")["id"].nunique().to_numpy()
    return sizes @ np.log(sizes / sizes.sum())


@pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")
@pytest.mark.parametrize("case", NLME)
def test_correlated_residuals_match_nlme(panel, case):
    peer = NLME[case]
    fit = gm.fit(peer["formula"], panel, **peer["options"])
    assert fit.converged
    assert fit.n_params == peer["n_params"]
    assert fit.loglik == pytest.approx(peer["loglik"], abs=1e-5)
    assert_estimates(fit, peer)


@pytest.mark.parametrize("case", REML)
def test_reml_matches_lme4(panel, figures, case):
    fit, peer = gm.fit(REML[case], panel, reml=True), figures["lme4"][case]
    assert fit.n_params == peer["n_params"]
    assert fit.loglik == pytest.approx(peer["loglik"], abs=1e-6)
    assert_estimates(fit, peer)


def test_reml_errors_match_lme4(panel, figures):
    for case, formula in REML.items():
        params = gm.fit(formula, panel, reml=True).params
        for name, (_, se) in figures["lme4"][case]["fixed"].items():
            assert params.loc[name, "se"] == pytest.approx(se, rel=1e-4), (case, name)


def test_known_classes_match_separate_lme4_fits(panel, figures):
    fit = gm.fit("y ~ time + x + (time | id) | class(2)", panel, known="group", var="1A")
    peers = [figures["lme4"]["group1"], figures["lme4"]["group2"]]
    assert fit.loglik == pytest.approx(
        sum(p["loglik"] for p in peers) + compute_share_loglik(panel), abs=1e-6
    )
    assert fit.n_params == sum(p["n_params"] for p in peers) + 1
    assert (fit.classes == panel.groupby("id")["group"].first()).all()
    for k, peer in enumerate(peers, 1):
        assert_estimates(fit, peer, f"c{k}.")


def test_known_classes_with_equal_variances_match_one_lme4_fit(panel, figures):
    fit = gm.fit("y ~ time + common(x) + (time | id)", panel, known="group", var="equal")
    peer = figures["lme4"]["groups_equal"]
    assert fit.loglik == pytest.approx(peer["loglik"] + compute_share_loglik(panel), abs=1e-6)
    assert_estimates(fit, peer | {"fixed": {"x": peer["fixed"]["x"]}})


def test_known_classes_with_their_own_correlations_match_separate_nlme_fits(panel, figures):
    fit = gm.fit("y ~ time + x + (0 | id)", panel, known="group", cor="ar1", resid="class:time")
    peers = figures["nlme_by_group"].values()
    assert fit.loglik == pytest.approx(
        sum(p["loglik"] for p in peers) + compute_share_loglik(panel), abs=1e-5
    )
    for k, peer in enumerate(peers, 1):
        assert_estimates(fit, peer, f"c{k}.")


def test_partly_known_classes_maximise_reference_likelihood(panel):
    data = panel[panel["id"] <= 60].assign(label=lambda d: d["group"].where(d["id"] % 2 == 0))
    fit = gm.fit("y ~ time + (1 | id) | class(2)", data, known="label", var="equal", starts=10)
    labels = data.groupby("id")["label"].first().dropna()
    assert (fit.posterior.to_numpy()[labels.index - 1, labels.astype(int) - 1] == 1).all()
    assert fit.posterior.drop(labels.index).max(axis=1).median() < 1
    estimates = fit.params["estimate"].drop(["c1.share", "c2.share"])

    def loss(values):
        return -oracle.compute_loglik(fit.members.design, zip(estimates.index, values, strict=True))

    assert -loss(estimates) == pytest.approx(fit.loglik, abs=1e-8)
    assert -minimize(loss, estimates, options={"maxiter": 2}).fun < fit.loglik + 1e-6


@pytest.mark.parametrize("cor", ["toeplitz", "cs"])
def test_random_slope_only_structures_match_reference_likelihood(panel, cor):
    fit = gm.fit("y ~ time + (0 + time | id)", panel, cor=cor)
    assert fit.converged
    assert fit.loglik == pytest.approx(oracle.compute_fit_loglik(fit), abs=1e-8)


def test_profile_limits_match_lme4(panel):
    """The expected limits are confint(lmer(y ~ time + x + (1 | id), REML = FALSE)) of lme4 1.1.31."""
    expected = {
        "var(Intercept)": [0.98263585**2, 2.2399709**2],
        "resid": [0.77868723**2, 1.1660752**2],
        "Intercept": [0.85148111, 2.6289451],
        "time": [0.07091827, 0.4266189],
        "x": [-0.14654904, 1.7275925],
    }
    limits = gm.fit("y ~ time + x + (1 | id)", panel[panel["id"] <= 15], intervals="profile").confint()
    for name, (lower, upper) in expected.items():
        assert limits.loc[name].tolist() == pytest.approx([lower, upper], abs=0.003 * (upper - lower))
