"""Edge cases: rare groups, parameters on a bound or without information, and changed options."""

import numpy as np
import pytest

import growthmix as gm
import oracle
import simulated
from growthmix.data.design import build_design
from growthmix.estimation.ml import build_models
from growthmix.formula import parse

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

TWO_CLASS_FORMULA = "y ~ time | class(2), var='equal', starts=30"


@pytest.fixture(scope="module")
def data():
    return simulated.with_covariates(simulated.two(120))


def test_common_intercept_absorbs_outcome_shift(data):
    near, far = (
        gm.fit("y ~ common(1) + time | class(2), var='2B'", data.assign(y=data["y"] + shift), starts=10)
        for shift in (0, 1e6)
    )
    assert far.loglik == pytest.approx(near.loglik, abs=1e-5)
    assert far.fixef().loc["Intercept", "c1"] - 1e6 == pytest.approx(near.fixef().iloc[0, 0], abs=1e-4)


def test_common_intercept_with_free_scores_matches_oracle(data):
    fit = gm.fit("y ~ common(1) + time | class(2), var='2B'", data, scores="free", starts=10)
    assert oracle.compute_fit_loglik(fit) == pytest.approx(fit.loglik)


def test_empty_known_class_is_rejected(data):
    with pytest.raises(gm.DataError, match="nobody is in class 3"):
        gm.fit("y ~ time | class(3)", data, known="true_class")


@pytest.mark.parametrize(
    ("options", "free"),
    [
        ({"fix": {"c1.share": 0.5}}, [1, 2]),
        ({"equal": [["c2.share", "c3.share"]]}, [1, 2]),
        ({"known": "first"}, [1, 2]),
        ({"known": "last"}, [0, 1]),
    ],
)
def test_exchangeable_classes_are_ordered_by_level(options, free):
    data = simulated.three(150)
    observed = data["true_class"].where(data["id"] < 40)
    data = data.assign(first=observed.where(observed == 1), last=observed.where(observed == 3))
    order = np.arange(1, 4)
    order[free] = order[free[::-1]]
    for seed in range(4):
        fit = gm.fit("y ~ time | class(3), var='equal'", data, starts=6, seed=seed, **options)
        low, high = fit.predict(data.dropna(subset="y")).mean().iloc[free]
        assert low < high
    assert oracle.compute_fit_loglik(fit.relabel(iter(order))) == pytest.approx(fit.loglik)
    with pytest.raises(gm.GrowthMixError, match="tell apart"):
        fit.relabel([3, 2, 1])


def test_small_class_falls_back_to_hessian_errors(data):
    data = data.assign(group=np.where(data["id"] == 1, 3, data["true_class"]))
    fit = gm.fit("y ~ time, var='equal'", data, known="group")
    assert fit.se == "hessian"
    assert "1 subject of a class for its own 2 parameters" in dict(fit.notes)["Standard errors"]
    assert fit.params["se"]["c3.Intercept"] > np.sqrt(fit.params["estimate"]["var(Intercept)"])


@pytest.mark.parametrize("seed", range(5))
def test_unidentified_class_variances_have_no_errors(seed):
    data = simulated.two(120, seed=seed).query("true_class == 1 or time < 2")
    se = gm.fit("y ~ time, var='1A'", data, known="true_class").params["se"]
    assert list(se.index[se.isna()]) == [
        "c2.var(Intercept)",
        "c2.cov(Intercept,time)",
        "c2.var(time)",
        "c2.resid",
    ]


def test_unidentified_curve_has_no_band(data):
    data = data[(data["true_class"] == 1) | (data["arm"] != "drug")]
    fit = gm.fit("y ~ time + arm, var='equal'", data, known="true_class")
    bands = fit.predict({"time": [0, 0], "arm": ["drug", "control"]}, bands=True)
    assert bands[["c1_lower", "c2_lower"]].isna().to_numpy().tolist() == [[False, True], [False, False]]


def test_ar1_inference_is_invariant_to_time_unit():
    data = simulated.two(100, seed=1)
    years, days = (
        gm.fit(TWO_CLASS_FORMULA, data.assign(time=data["time"] * unit), cor="ar1").params.loc["rho"]
        for unit in (1, 365)
    )
    for column in ("estimate", "lower", "upper"):
        assert days[column] ** 365 == pytest.approx(years[column], abs=1e-3)
    assert years["p"] > 0.05
    assert np.isnan(days["p"])


def test_nonnegative_ar1_at_zero_is_boundary_fit():
    data = simulated.two(100, seed=4).eval("time = 1.5 * time")
    fit, plain = gm.fit(TWO_CLASS_FORMULA, data, cor="ar1"), gm.fit(TWO_CLASS_FORMULA, data)
    assert fit.params.loc["rho", ["estimate", "status"]].tolist() == [0, "boundary"]
    assert fit.params["se"].drop("rho").to_numpy() == pytest.approx(plain.params["se"], rel=1e-3)


@pytest.mark.parametrize("mechanism", ["dropout", "occasion", "constant"])
def test_forecast_does_not_treat_future_visits_as_missing(mechanism):
    data = simulated.two(100, missing=0).query("true_class == 1 or time < 3 or id % 4 == 0")
    fit = gm.fit(TWO_CLASS_FORMULA, data, missing="class-dependent", mechanism=mechanism)
    history, estimate = {"id": [1, 1], "time": [0, 1], "y": [1.9, 2.0]}, fit.params["estimate"]
    design = gm.fit(TWO_CLASS_FORMULA, data).build_new_design(history)  # whose likelihood leaves out the gaps
    probability = [
        estimate.get(f"c{k}.observed", 1) ** 2 for k in (1, 2)
    ]  # nobody misses the first two visits
    weights = oracle.compute_posterior(design, estimate)[0] * probability
    full, means = fit.build_new_design({"id": [1] * 3, "time": [0, 1, 4], "y": [0.0, 1, 2]}), []
    for k in (1, 2):
        mean, covariance, _, _ = oracle.compute_class_moments(full, estimate, k, slice(3))
        means.append(mean[2] + covariance[2, :2] @ np.linalg.solve(covariance[:2, :2], design.y - mean[:2]))
    forecast = fit.forecast(history, {"time": [4]})["estimate"].item()
    assert forecast == pytest.approx(np.average(means, weights=weights), abs=1e-5)


def test_screening_sample_includes_rare_groups():
    data = simulated.two(25_000, visits=3, missing=0)
    rare = {name: data["id"] % 2500 == rest for rest, name in enumerate(["level", "predictor", "known"])}
    data = data.assign(arm=np.where(rare["level"], "a", "b"), s=rare["predictor"] * 1, k=rare["known"] + 1)
    evaluator, _ = build_models(
        build_design(parse("y ~ time + arm | class(2, ~ s)", known="k", var="equal"), data)
    )
    chosen = set(evaluator.design.ids[evaluator._screening_sample])
    assert len(chosen) == 10_000
    assert all(chosen.issuperset(data["id"][rows]) for rows in rare.values())
    assert data["true_class"][data["id"].isin(chosen)].mean() == pytest.approx(1.4, abs=0.02)


def test_rare_level_is_estimated_in_each_class():
    data = simulated.two(24_000, visits=4, missing=0).eval("s = id % 6000 == 7").eval("y = y + 3 * s")
    fit = gm.fit("y ~ time + s | class(2), var='2B'", data, starts=12)
    assert fit.fixef().loc["s"].to_numpy() == pytest.approx(3, abs=2)


def test_out_of_range_start_is_rejected(data):
    with pytest.raises(gm.FormulaError, match="start= sets 'resid' to -1"):
        gm.fit(TWO_CLASS_FORMULA, data, start={"resid": -1})


def test_constant_time_scores_are_rejected(data):
    with pytest.raises(gm.FormulaError, match="the same time score"):
        gm.fit(TWO_CLASS_FORMULA, data, scores="free", equal=[[f"score[{t}]" for t in range(5)]])


def test_new_subjects_need_no_weight_or_cluster(data):
    fit = gm.fit(
        TWO_CLASS_FORMULA,
        data.assign(weight=1 + data["id"] % 3, site=data["id"] // 2),
        weights="weight",
        cluster="site",
    )
    for weight in (0, np.nan):
        classified = fit.classify(data.assign(weight=weight, site=np.nan))
        assert classified.to_numpy() == pytest.approx(fit.posterior.to_numpy())


def test_update_with_new_column_requires_data(data):
    with pytest.raises(gm.DataError, match="'x' is not among them"):
        gm.fit(TWO_CLASS_FORMULA, data).update("y ~ time + x | class(2)")


@pytest.mark.parametrize(
    ("old", "formula", "new", "kept"),
    [
        ({"se": "hessian"}, None, {"missing": "listwise"}, {"se"}),
        ({"se": "hessian"}, None, {"method": "ml"}, {"se"}),
        ({"se": "hessian"}, "y ~ time | class(2), method='bayes'", {}, set()),
        ({"method": "bayes", "draws": 50}, None, {"missing": "listwise"}, {"method", "draws"}),
        ({"missing": "mi", "imputations": 5, "draws": 50}, None, {"missing": "fiml"}, {"missing"}),
        ({"psi": "class"}, "y ~ time | class(2), var='2B'", {}, set()),
    ],
)
def test_update_clears_only_inapplicable_options(old, formula, new, kept):
    revised = parse("y ~ time | class(2)", **old).apply_update(formula, **new)
    assert revised.options.get_specified().keys() & old.keys() == kept
