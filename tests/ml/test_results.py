"""The accessors of a fit, against direct NumPy formulas."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import growthmix as gm
import oracle
import simulated


@pytest.fixture(scope="module")
def data():
    return simulated.with_covariates(simulated.three(400))


@pytest.fixture(scope="module")
def fit(data):
    return gm.fit("y ~ time + common(w + x + arm) | class(3, ~ x), var='1A', cor='ar1'", data)


def test_statistics_match_definitions(fit):
    w, n, q = (
        oracle.compute_posterior(fit.members.design, fit.params["estimate"]),
        fit.n_subjects,
        fit.n_params,
    )
    assert q == 3 * (2 + 3 + 1 + 1) + 4 + 2 * 2
    assert fit.loglik == pytest.approx(oracle.compute_fit_loglik(fit), abs=1e-8)
    np.testing.assert_allclose(fit.posterior, w, atol=1e-9)
    noise = -(w * np.log(w)).sum()
    expected = [2 * q, q * np.log(n), q * np.log((n + 2) / 24), q * np.log(n) + 2 * noise]
    np.testing.assert_allclose(np.array([fit.aic, fit.bic, fit.abic, fit.icl]) + 2 * fit.loglik, expected)
    assert fit.entropy == pytest.approx(1 - noise / (n * np.log(3)))
    np.testing.assert_allclose(fit.classification(), fit.posterior.groupby(fit.classes).mean())
    np.testing.assert_allclose(
        fit.classification("latent"), (fit.posterior.groupby(fit.classes).sum() / w.sum(axis=0)).T
    )
    np.testing.assert_allclose(fit.shares, w.mean(axis=0), atol=1e-6)


def test_standard_errors_match_finite_differences():
    data = simulated.two(60).eval("time = 2 * time + 1")
    fits = {
        se: gm.fit("y ~ time + (1 | id) | class(2), var='2B', cor='ar1'", data, se=se)
        for se in ("robust", "hessian")
    }
    design, table = fits["robust"].members.design, fits["hessian"].params.drop(["c1.share", "c2.share"])
    steps = np.diag(1e-3 * table["se"])

    def logliks(step):
        return oracle.compute_subject_logliks(design, table["estimate"] + step)

    scores = np.array([(logliks(s) - logliks(-s)) / (2 * s.sum()) for s in steps])
    hessian = np.array(
        [
            [
                (logliks(s + t) + logliks(-s - t) - logliks(s - t) - logliks(t - s)).sum()
                / (4 * s.sum() * t.sum())
                for s in steps
            ]
            for t in steps
        ]
    )
    inverse = np.linalg.inv(-hessian)
    for se, expected in {"hessian": inverse, "robust": inverse @ scores @ scores.T @ inverse}.items():
        np.testing.assert_allclose(
            fits[se].vcov().loc[table.index, table.index], expected, rtol=2e-3, atol=1e-6
        )


def test_intervals_stay_in_range(fit):
    assert (fit.confint(0.999999).filter(regex=r"var\(|resid|share", axis=0) >= 0).all(axis=None)
    fit = fit.update(intervals="wald")
    limits, params = fit.confint(0.999999), fit.params
    assert (limits.filter(regex=r"var\(|resid|share", axis=0)["lower"] > 0).all()
    assert (limits.filter(regex="share|rho", axis=0).abs() <= 1).all(axis=None)
    assert params["upper"]["w"] == pytest.approx(params["estimate"]["w"] + 1.959964 * params["se"]["w"])
    with pytest.raises(gm.GrowthMixError, match="95"):
        fit.confint(95)


def test_random_effects_fitted_values_and_residuals(fit, data):
    design, params, fitted = fit.members.design, dict(fit.params["estimate"]), fit.fitted()
    for i in range(0, 400, 57):
        rows, subject = slice(design.row_offsets[i], design.row_offsets[i + 1]), design.ids[i]
        mean, covariance, z, psi = oracle.compute_class_moments(design, params, fit.classes[subject], rows)
        effects = psi @ z.T @ np.linalg.solve(covariance, design.y[rows] - mean)
        np.testing.assert_allclose(fit.ranef().loc[subject], effects, atol=1e-9)
        np.testing.assert_allclose(fitted.iloc[design.rows[rows]], mean + z @ effects)
        np.testing.assert_allclose(fit.fitted(random=False).iloc[design.rows[rows]], mean)
    np.testing.assert_allclose(fitted + fit.residuals(), data["y"])


def test_class_curves_and_their_bands(fit):
    fit = fit.update(intervals="wald")
    new = pd.DataFrame({"time": [0, 2.5], "w": 0.0, "x": 1.0, "arm": "drug"}, index=["a", "b"])
    curves = fit.predict(new, bands=True, level=0.9)
    names, row = ["c2.Intercept", "c2.time", "x", "armdrug"], np.array([1, 2.5, 1, 1])
    centre, variance = row @ fit.params["estimate"][names], row @ fit.vcov().loc[names, names] @ row
    expected = [centre, *stats.norm.interval(0.9, centre, np.sqrt(variance))]
    np.testing.assert_allclose(curves.loc["b", ["c2", "c2_lower", "c2_upper"]], expected)
    assert list(fit.predict(new)) == ["c1", "c2", "c3"]
    assert fit.fixef().loc["x"].nunique() == 1


def test_bands_allow_for_free_scores():
    fit = gm.fit("y ~ time", simulated.two(), scores="free")
    names, params = ["Intercept", "time", "score[3]"], fit.params["estimate"]
    slopes = np.array([1, params["score[3]"], params["time"]])
    curve = fit.predict({"time": [3]}, bands=True).iloc[0]
    assert curve["c1"] == pytest.approx(params["Intercept"] + params["time"] * params["score[3]"])
    assert curve["c1_upper"] - curve["c1"] == pytest.approx(
        1.959964 * np.sqrt(slopes @ fit.vcov().loc[names, names] @ slopes)
    )


def test_forecast_matches_conditional_distribution(fit, data):
    complete = data.groupby("id").filter(lambda rows: rows["y"].notna().all())[:15]
    history, future = complete.query("time < 3"), complete.query("time == 4")[::-1]
    forecast, params = fit.forecast(history, future), dict(fit.params["estimate"])
    for label, row in future.iterrows():
        design = fit.build_new_design(complete[(complete["id"] == row["id"]) & (complete["time"] != 3)])
        weights, parts = fit.classify(history).loc[row["id"]].to_numpy(), []
        for k in (1, 2, 3):
            mean, v, _, _ = oracle.compute_class_moments(design, params, k, slice(None))
            gain = np.linalg.solve(v[:3, :3], v[:3, 3])
            parts.append((mean[3] + gain @ (design.y - mean)[:3], np.sqrt(v[3, 3] - gain @ v[:3, 3])))
        means, sds = np.array(parts).T
        assert forecast["estimate"][label] == pytest.approx(weights @ means)
        assert weights @ stats.norm.cdf(forecast["upper"][label], means, sds) == pytest.approx(0.975)
    assert (fit.forecast(history, future, of="curve")["sd"] < forecast["sd"]).all()


def test_classify_reproduces_posterior(fit, data):
    pd.testing.assert_frame_equal(fit.classify(data[:50]), fit.posterior[:10])


def test_classes_are_sorted_by_level_and_can_be_relabelled(fit, data):
    assert fit.predict(data).mean().is_monotonic_increasing
    relabelled = fit.relabel([3, 1, 2])
    assert oracle.compute_fit_loglik(relabelled) == pytest.approx(fit.loglik)
    np.testing.assert_array_equal(relabelled.posterior["c1"], fit.posterior["c3"])
    np.testing.assert_allclose(
        relabelled.predict(data[:3], bands=True)["c2_lower"], fit.predict(data[:3], bands=True)["c1_lower"]
    )
    other = fit.update(reference=2).params.loc["c1.member(x)"]
    np.testing.assert_allclose(
        relabelled.params.loc["c2.member(x)"][:4].astype(float), other[:4].astype(float), rtol=1e-3
    )
    with pytest.raises(gm.GrowthMixError, match="each class once"):
        fit.relabel([1, 1, 2])


def test_update_overrides_the_formulas_options(fit):
    simpler = fit.update(var="equal", cor=None, classes=2)
    assert (simpler.var, simpler.n_classes, simpler.n_params) == ("equal", 2, 14)
    assert fit.update(start=fit, starts=1, se="none").loglik == pytest.approx(fit.loglik, abs=1e-6)


def test_search_history_includes_every_start(fit):
    starts, maxima = fit.search.starts, fit.search.maxima
    assert len(starts) == fit.search.n_starts >= 100
    assert maxima["loglik"][1] == fit.loglik
    assert 2 <= maxima["starts"][1] <= (starts["maximum"] == 1).sum()
    assert (starts["maximum"].notna() == (starts["fate"] == "reached a maximum")).all()
    with pytest.warns(gm.ConvergenceWarning, match="only one of 1 start"):
        assert not fit.update(starts=1).converged


def test_summary_describes_method(fit):
    text = " ".join(str(fit.summary()).split())
    for phrase in (
        "Formula: y ~ time + common(w + x + arm) + (1 + time | id) | class(3, ~ x)",
        "each class has its own random-effect covariance",
        "Shared by the classes: the coefficients of w, x, armdrug, armplacebo",
        f"Number of obs: {fit.n_obs}, groups: id, {fit.n_subjects}",
        f"{fit.loglik:.3f}",
        "missing at random",
        f"{fit.search.n_best:,} of {fit.search.n_starts:,} starts reached the best maximum",
    ):
        assert phrase in text


def test_names_are_escaped_in_html(data):
    fit = gm.fit("y ~ time + `<b>x</b>`", data.rename(columns={"x": "<b>x</b>"}))
    assert "<b>" not in fit._repr_html_()
    assert "&lt;b&gt;x" in fit._repr_html_()


def test_fit_supports_pickle_and_json(fit):
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())
    plain = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert plain["params"]["c1.time"]["se"] == fit.params["se"]["c1.time"]


def test_too_few_subjects_fall_back_to_hessian_errors():
    fit = gm.fit("y ~ time + (1 | id), se='robust'", simulated.two(4, missing=0))
    assert fit.se == "hessian"
    assert "robust ones need more" in " ".join(str(fit.summary()).split())
