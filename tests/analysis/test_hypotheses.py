import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import growthmix as gm
import simulated
from growthmix.analysis.hypotheses import Estimates

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.BoundaryWarning")


@pytest.fixture(scope="module")
def data():
    return simulated.with_covariates(simulated.three(600, seed=3))


@pytest.fixture(scope="module")
def fit(data):
    return gm.fit("y ~ time * x + I(time^2) + common(arm) | class(3), var='2A', starts=20", data)


def test_contrast_of_difference_and_ratio(fit):
    v, e = fit.vcov(), fit.params["estimate"]
    table = fit.contrast(["c1.time - c2.time", "c1.var(time) / c2.var(time)"], level=0.9).table
    for row, value, names, gradient in [
        (0, e["c1.time"] - e["c2.time"], ["c1.time", "c2.time"], np.array([1, -1])),
        (
            1,
            r := e["c1.var(time)"] / e["c2.var(time)"],
            ["c1.var(time)", "c2.var(time)"],
            np.array([1, -r]) / e["c2.var(time)"],
        ),
    ]:
        se = np.sqrt(gradient @ v.loc[names, names] @ gradient)
        expected = [
            value,
            se,
            *stats.norm.interval(0.9, value, se),
            value / se,
            2 * stats.norm.sf(abs(value / se)),
        ]
        assert table.iloc[row].tolist() == pytest.approx(expected)


def test_every_parameter_name_parses(fit):
    table = fit.contrast(list(fit.params.index)).table
    np.testing.assert_allclose(table[["estimate", "se"]], fit.params[["estimate", "se"]])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-c1.time / (2*c1.I(time ^ 2))", lambda e: -e["c1.time"] / 2 / e["c1.I(time^2)"]),
        ("c1.time:x-c1.time", lambda e: e["c1.time:x"] - e["c1.time"]),
        ("-c2.time^2 + 2**-1", lambda e: 0.5 - e["c2.time"] ** 2),
        ("1e-1 * exp(armdrug) / 2 / 5", lambda e: np.exp(e["armdrug"]) / 100),
        (
            "qlogis(c1.share) - c1.cov(time, Intercept)",
            lambda e: np.log(e["c1.share"] / (1 - e["c1.share"])) - e["c1.cov(Intercept,time)"],
        ),
    ],
)
def test_expression_value_and_gradient(fit, text, value):
    e = fit.params["estimate"]
    gradient = np.array([value(e + h) - value(e - h) for h in 1e-7 * np.eye(len(e))]) / 2e-7
    row = fit.contrast(text).table.iloc[0]
    assert row[["estimate", "se"]].tolist() == pytest.approx(
        [value(e), np.sqrt(gradient @ fit.vcov() @ gradient)], rel=1e-5
    )


@pytest.mark.parametrize(
    "hypotheses",
    [
        "c1.time = c2.time = c3.time",
        "c1.time == c2.time; c1.time - c3.time",
        "c1.time = c2.time;\n c2.time = c3.time;\n",
        ["c1.time = c2.time", "c2.time = c3.time", "c1.time = c3.time"],
        "c*.time = c1.time",
    ],
)
def test_equivalent_hypotheses_give_same_statistic(fit, hypotheses):
    names, matrix = ["c1.time", "c2.time", "c3.time"], np.array([[1, -1, 0], [0, 1, -1]])
    values = matrix @ fit.params.loc[names, "estimate"]
    expected = values @ np.linalg.solve(matrix @ fit.vcov().loc[names, names].to_numpy() @ matrix.T, values)
    test = fit.test(hypotheses)
    assert (test.statistic, test.df, test.p) == pytest.approx((expected, 2, stats.chi2.sf(expected, 2)))
    assert f"{expected:.3f} on 2 df" in test.summary()
    assert json.loads(json.dumps(test.to_dict(), allow_nan=False))["df"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c1.tim = 0", "Did you mean 'c1.time'"),
        ("c1.times", "not a parameter"),
        ("c1.resid", "All classes share"),
        ("__import__('os')", "not a parameter"),
        ("c1.time > 0", "Expected one of"),
        ("c1.time c2.time", "Expected one of"),
        ("c1.time = 1 000", "Expected one of"),
        ("(c1.time", "closing bracket"),
        ("", "Expected a parameter"),
        ("(" * 500, "nested"),
        ("1 = 1", "names no parameter"),
        ("log(-resid)", "undefined"),
        ("c1.time = 0; c1.time = 1", "contradict"),
        ("c1.share + c2.share + c3.share = 1", "nothing to test"),
        ([], "list of them"),
        (3, "list of them"),
    ],
)
def test_invalid_hypotheses_are_rejected(fit, text, message):
    with pytest.raises(gm.GrowthMixError, match=message):
        fit.test(text)


def test_constrained_boundary_and_missing_se(data, fit):
    assert "boundary of its range" in fit.test("c1.var(time) = 0").summary()
    assert not fit.test("c1.var(time) = 1").notes
    formula = "y ~ time | class(2), var='equal', starts=10"
    constrained = gm.fit(formula, data, equal=[["c1.time", "c2.time"]], fix={"resid": 0.6})
    assert constrained.contrast("c1.time - c2.time").table["se"].item() == 0
    with pytest.raises(gm.GrowthMixError, match="nothing to test"):
        constrained.test("resid = 1")
    with pytest.raises(gm.GrowthMixError, match="contradict"):
        constrained.test("resid = 1, c1.time = 0")
    with pytest.raises(gm.GrowthMixError, match="boundary of its range"):
        replace(fit, boundary=("c1.var(time)",)).contrast("c1.var(time) / c2.var(time)")
    with pytest.raises(gm.GrowthMixError, match="no standard errors"):
        gm.fit(formula, data, se="none").test("c1.time")


def test_contrast_uses_posterior_draws():
    draws = np.exp(np.random.default_rng(0).normal(size=(500, 2)))
    estimates = Estimates(["a", "b"], np.median(draws, axis=0), np.cov(draws.T), 1, draws)
    values = draws[:, 0] / draws[:, 1] - 1
    expected = [
        np.median(values),
        values.std(ddof=1),
        *np.quantile(values, [0.025, 0.975]),
        (values > 0).mean(),
    ]
    assert estimates.contrast("a / b - 1").table.iloc[0].tolist() == pytest.approx(expected)
    assert estimates.test("a / b = 1").statistic == pytest.approx(values.mean() ** 2 / values.var(ddof=1))


def test_degrees_of_freedom_give_t_and_f():
    estimates = Estimates(["a", "b"], np.array([2.0, 1.0]), np.eye(2), 1, df=np.array([8.0, 30.0]))
    assert estimates.contrast("b").table["upper"].item() == pytest.approx(1 + stats.t.ppf(0.975, 30))
    assert estimates.test("a, b").p == pytest.approx(stats.f.sf(2.5, 2, 8))
    assert "F = 2.500 on 2 and 8.0 df" in estimates.test("a, b").summary()
