"""Weights and clusters, against replicated subjects, lavaan and a NumPy sandwich estimator."""

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import oracle

MODELS = [
    "y ~ time + x + (time | id)",
    "y ~ age + (1 | id), cor='ar1'",
    "y ~ time + (1 | id) | class(2, ~ x), var='1A', starts=20",
]


@pytest.mark.parametrize("formula", MODELS)
def test_integer_weights_match_replicated_subjects(panel, formula):
    copies = pd.concat(
        [
            panel[panel["weight"] > copy].assign(
                original=lambda d: d["id"], id=lambda d, c=copy: d["id"] + 1000 * c
            )
            for copy in range(3)
        ]
    )
    weighted, replicated = (
        gm.fit(formula, panel, weights="weight"),
        gm.fit(formula, copies, cluster="original"),
    )
    n = weighted.n_subjects
    assert weighted.loglik / n == pytest.approx(replicated.loglik / replicated.n_subjects, abs=1e-9)
    np.testing.assert_allclose(weighted.estimates, replicated.estimates, atol=1e-5)
    np.testing.assert_allclose(weighted.entropy, replicated.entropy, atol=1e-5)
    np.testing.assert_allclose(weighted.params["se"], replicated.params["se"] * np.sqrt(1 - 1 / n), rtol=1e-4)


@pytest.mark.parametrize("formula", MODELS)
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_fit_is_invariant_to_weight_scale(panel, formula, factor):
    fits = [gm.fit(formula, panel.assign(weight=panel["weight"] * c), weights="weight") for c in (1, factor)]
    assert fits[0].criteria == pytest.approx(fits[1].criteria, abs=1e-7)
    pd.testing.assert_frame_equal(fits[0].params, fits[1].params, rtol=1e-5)


@pytest.mark.parametrize(("option", "column"), [("weights", "weight"), ("cluster", "site")])
def test_survey_errors_match_lavaan(panel, figures, option, column):
    params = gm.fit("y ~ time + (time | id)", panel, resid="time", **{option: column}).params
    for name, (estimate, se) in figures["survey"][option].items():
        assert params.loc[name, "estimate"] == pytest.approx(estimate, abs=1e-3 * se)
        assert params.loc[name, "se"] == pytest.approx(se, rel=1e-3)


def test_clustered_weighted_mixture_matches_reference_sandwich(panel):
    data = panel[panel["id"] <= 80]
    formula = "y ~ time + (1 | id) | class(2), var='equal', starts=20, weights='weight'"
    fit = gm.fit(formula, data, cluster="site")
    np.testing.assert_allclose(fit.estimates, gm.fit(formula, data).estimates, atol=1e-9)

    estimates, subjects = fit.params["estimate"].drop(["c1.share", "c2.share"]), data.groupby("id").first()
    h, steps = 1e-4, 1e-4 * np.eye(len(estimates))

    def logliks(step):
        return (
            oracle.compute_subject_logliks(fit.members.design, estimates + step)
            * subjects["weight"].to_numpy()
        )

    up, down = (np.array([logliks(sign * step) for step in steps]) for sign in (1, -1))
    along, hessian = (up + down).sum(axis=1) - 2 * logliks(0).sum(), np.empty_like(steps)
    for a, b in zip(*np.tril_indices(len(steps)), strict=True):
        both = (logliks(steps[a] + steps[b]) + logliks(-steps[a] - steps[b]) - 2 * logliks(0)).sum()
        hessian[a, b] = hessian[b, a] = (both - along[a] - along[b]) / (2 * h * h)
    sums = pd.DataFrame((up - down).T / (2 * h)).groupby(subjects["site"].to_numpy()).sum().to_numpy()
    influence = np.linalg.solve(hessian, sums.T)
    se = np.sqrt((influence**2).sum(axis=1) * len(sums) / (len(sums) - 1))
    np.testing.assert_allclose(fit.params.loc[estimates.index, "se"], se, rtol=1e-3)
