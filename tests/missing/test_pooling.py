"""Rubin's and Shen's rules against worked examples, mice and mitml; and `gm.pool`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import simulated
from growthmix.results.rules import pool_estimates

Q = np.array([[10.0, 10.4], [11.0, 11.6], [9.2, 9.6]])
U = np.array([[0.50, 0.54], [0.48, 0.52], [0.46, 0.50]])
FORMULA = "y ~ time | class(2), var='equal'"


def simulate_stacked_sets(sets=6):
    """Simulated imputations: copies of one data set with new noise in a fifth of the outcomes."""
    data = simulated.two(120, missing=0)
    rng = np.random.RandomState(7)
    is_missing = rng.rand(len(data)) < 0.2
    frames = [data.assign(y=data["y"].mask(is_missing))]
    frames += [data.assign(y=data["y"] + is_missing * rng.randn(len(data))) for _ in range(sets)]
    return pd.concat([frame.assign(**{".imp": j}) for j, frame in enumerate(frames)], ignore_index=True)


@pytest.fixture(scope="module")
def fits():
    return [gm.fit(FORMULA, frame) for _, frame in simulate_stacked_sets().groupby(".imp")][1:]


def test_shen_worked_example():
    pooled = pool_estimates(Q[..., None], U[..., None, None])
    actual = [pooled.estimate, pooled.covariance[0], pooled.df, pooled.fmi, pooled.fmi_second]
    assert np.concatenate(actual) == pytest.approx([10.3, 1.77, 4.249964, 0.659091, 0.184783], abs=1e-6)


@pytest.mark.parametrize(
    ("complete_df", "df", "fmi"), [(91, 8.577217, 0.710483), (np.inf, 11.833470, 0.697211)]
)
def test_rubin_matches_mice(complete_df, df, fmi):
    """mice 3.15: pool.scalar(Q, U, n = complete_df + 1)."""
    pooled = pool_estimates(Q.reshape(6, 1), U.reshape(6, 1, 1), complete_df)
    actual = [pooled.estimate, pooled.covariance[0], pooled.df, pooled.fmi]
    assert np.concatenate(actual) == pytest.approx([10.3, 1.428667, df, fmi], abs=1e-6)


def test_stacked_sets_match_lme4_pooled_by_mitml():
    """mitml 0.4.4: testEstimates(lmer(y ~ time + (time | id), REML = FALSE) on each set, df.com = 114)."""
    params = gm.pool("y ~ time", simulate_stacked_sets(), transform=False).params
    expected = [
        [1.8109914, 0.2132621, 109.83475, 0.03240711, 1.09e-13],
        [-0.05320399, 0.03905478, 73.51432, 0.1522019, 0.1772653],
    ]
    actual = params.loc[["Intercept", "time"], ["estimate", "se", "df", "fmi", "p"]]
    assert actual.to_numpy() == pytest.approx(np.array(expected), rel=2e-4, abs=1e-9)
    variances = params.loc[["var(Intercept)", "var(time)", "cov(Intercept,time)", "resid"], "estimate"]
    assert variances.to_numpy() == pytest.approx([5.017317, 0.09954086, -0.4093656, 0.5979921], rel=1e-3)


def test_variances_are_pooled_as_logs_and_shares_as_logits(fits):
    from scipy import special, stats

    params, m = gm.pool(fits, complete_df=np.inf).params, len(fits)
    for name, forward, slope, back in [
        ("resid", np.log, lambda x: 1 / x, np.exp),
        ("c1.share", special.logit, lambda x: 1 / (x * (1 - x)), special.expit),
    ]:
        q, se = np.array([fit.params.loc[name, ["estimate", "se"]] for fit in fits], dtype=float).T
        within, between = np.mean((se * slope(q)) ** 2), (1 + 1 / m) * forward(q).var(ddof=1)
        half_width = stats.t.ppf(0.975, (m - 1) * (1 + within / between) ** 2) * np.sqrt(within + between)
        expected = back(forward(q).mean() + np.array([0, -half_width, half_width]))
        assert params.loc[name, ["estimate", "lower", "upper"]].tolist() == pytest.approx(expected, rel=1e-9)


def test_labels_are_aligned_with_or_without_subject_data(fits):
    switched = [fit.relabel([2, 1]) if j % 2 else fit for j, fit in enumerate(fits)]
    expected = gm.pool(fits)
    pd.testing.assert_frame_equal(gm.pool(switched).params, expected.params)
    pd.testing.assert_frame_equal(gm.pool(switched).posterior, sum(fit.posterior for fit in fits) / len(fits))
    pd.testing.assert_frame_equal(
        gm.pool([replace(f, members=None) for f in switched]).params, expected.params
    )


def test_formula_on_stacked_sets_matches_pooled_fits(fits):
    pooled = gm.pool("y ~ time | class(2)", simulate_stacked_sets())
    assert (pooled.var, pooled.n_imputations, pooled.loglik, pooled.bic) == ("equal", 6, None, None)
    pd.testing.assert_frame_equal(pooled.params, gm.pool(fits).params)


def test_pooled_curves_are_mean_of_curves(fits):
    times = pd.DataFrame({"time": [0.0, 3.0]})
    pooled = gm.pool(fits)
    curves = pooled.predict(times, bands=True)
    assert np.allclose(curves[["c1", "c2"]], sum(fit.predict(times) for fit in fits) / len(fits))
    half_width = (curves["c1_upper"][0] - curves["c1"][0]) / pooled.params.loc["c1.Intercept", "se"]
    assert 1.96 < half_width < 2.2


def test_nests_are_pooled_by_shen(fits):
    nested = gm.pool([fits[:2], fits[2:4], fits[4:]]).params.loc["c1.time"]
    q, se = np.array([fit.params.loc["c1.time", ["estimate", "se"]] for fit in fits], dtype=float).T
    between, inside = q.reshape(3, 2).mean(axis=1).var(ddof=1), q.reshape(3, 2).var(axis=1, ddof=1).mean()
    assert nested["se"] ** 2 == pytest.approx(np.mean(se**2) + 4 / 3 * between + inside / 2)
    assert nested["fmi_first"] + nested["fmi_second"] == pytest.approx(nested["fmi"])
    stack = simulate_stacked_sets().assign(first=lambda d: (d[".imp"] + 1) // 2)
    assert gm.pool(FORMULA, stack, nest="first").params.loc["c1.time", "se"] == pytest.approx(nested["se"])


@pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")
def test_other_solution_is_counted_and_reported(fits):
    data = simulated.two(120, missing=0)
    outlying = data.assign(y=simulated.mixture(120, [[0, 0]], simulated.PSI, 9, [1], 1, missing=0)["y"])
    outlying.loc[outlying["id"] <= 12, "y"] += 40
    with pytest.warns(gm.SolutionWarning, match="1 of 7 imputations landed on another solution"):
        pooled = gm.pool([*fits, gm.fit(FORMULA, outlying)])
    assert pooled.imputations["status"].tolist() == ["converged"] * 6 + ["another solution"]
    assert not pooled.converged
    assert "1 landed on another solution" in " ".join(repr(pooled.summary()).split())


def test_failed_imputation_is_counted_and_excluded():
    stack = simulate_stacked_sets(3).query("`.imp` > 0").copy()
    broken = stack[".imp"] == 2
    stack.loc[broken, "y"] = 5.0 * (stack["id"] % 2) + stack["time"]  # two exact lines
    with pytest.warns(gm.ConvergenceWarning, match="1 of 3 imputations had no proper solution"):
        pooled = gm.pool("y ~ time + (0 | id) | class(2), var='2B'", stack, starts=10)
    assert pooled.imputations["pooled"].tolist() == [True, False, True]
    assert pooled.by_imputation.index.tolist() == [1, 3]


def test_relabel_pooled_fit(fits):
    pooled = gm.pool(fits)
    columns = ["estimate", "se", "lower", "upper", "df", "fmi"]
    for name in ("time", "share"):
        moved = pooled.relabel([2, 1]).params.loc[f"c1.{name}", columns]
        assert moved.tolist() == pytest.approx(pooled.params.loc[f"c2.{name}", columns].tolist())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gm.pool(f[:1]), "at least two"),
        (lambda f: gm.pool([]), "at least two"),
        (lambda f: gm.pool([f[:2], f[2:]]), "nests of one size"),
        (lambda f: gm.pool([f[0], f[1].update(var="2B")]), "different variance structures"),
        (lambda f: gm.pool([f[0], f[1].update(classes=1)]), "different models"),
        (lambda f: gm.pool([f[0], f[1].update(fix={"c1.time": 0})]), "different parameters"),
        (lambda f: gm.pool([f[0], f[1].update(se="none")]), "no standard errors"),
        (lambda f: gm.pool([f[0], f[1].update(data=simulated.two(100))]), "different subjects"),
        (lambda f: gm.pool([gm.pool(f), gm.pool(f)]), "not a PooledFit"),
        (lambda f: gm.pool(f, var="free"), "go with a formula"),
        (lambda f: gm.pool(f, complete_df=-1), "positive number"),
        (lambda f: gm.pool(FORMULA), "needs the imputed data"),
        (lambda f: gm.pool(FORMULA, simulated.two(50)), "no column '.imp'"),
        (lambda f: gm.pool(FORMULA, simulate_stacked_sets(1)), "at least two"),
    ],
)
def test_invalid_input_is_rejected(fits, call, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        call(fits)
