"""The options, validation and results of the non-Gaussian families."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import growthmix as gm
import oracle
from family_data import simulate_outcomes

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")

LINE = "time + (1 | id) | class(2), var='equal', starts=6"
MODELS = {
    "poisson": f"count ~ offset(log(exposure)) + {LINE}, family='poisson'",
    "negbin": f"overdispersed ~ {LINE}, family='negbin'",
    "binomial": f"events ~ {LINE}, family='binomial', trials='trials'",
    "ordinal": f"grade ~ {LINE}, family='ordinal'",
    "censored": f"score ~ {LINE}, family='censored', bounds=[-0.5, 2.5]",
    "two-part": f"cost ~ {LINE}, family='two-part', zero='~ time + (1 | id)'",
}
each_model = pytest.mark.parametrize("name", MODELS)
LEVELS = ["none", "mild", "moderate", "severe"]


@cache
def fit_model(name):
    return gm.fit(MODELS[name], simulate_outcomes())


@pytest.mark.parametrize(
    ("outcome", "value", "options", "requirement"),
    [
        ("count", -1, {"family": "poisson"}, "a count"),
        ("count", 2.5, {"family": "negbin"}, "a count"),
        ("event", 2, {"family": "binomial"}, "0 or 1"),
        ("events", 9, {"family": "binomial", "trials": "trials"}, "from 0 to trials"),
        ("score", 2.6, {"family": "censored", "bounds": [-0.5, 2.5]}, "within bounds"),
        ("cost", -0.5, {"family": "two-part"}, "0 or a positive"),
    ],
)
def test_value_outside_the_support_is_an_error_that_names_the_row(outcome, value, options, requirement):
    data = simulate_outcomes().reset_index(drop=True).astype(float)
    data.loc[17, outcome] = value
    with pytest.raises(gm.DataError, match=f"{outcome} is {value} in row 17.*{requirement}"):
        gm.fit(f"{outcome} ~ time", data, **options)


def test_new_data_are_validated():
    with pytest.raises(gm.DataError, match="fitted categories"):
        fit_model("ordinal").classify({"id": [1, 1], "time": [0, 1], "grade": [1, 1.5]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "poisson"),
        ({"zero": "~ 1"}, "zero= does not apply to family='gaussian'"),
        ({"family": "poisson", "link": "probit"}, "link='probit' does not apply"),
        ({"family": "poisson", "resid": "class"}, "resid= does not apply"),
        ({"family": "poisson", "cor": "ar1"}, "cor= does not apply"),
        ({"family": "poisson", "reml": True}, "reml= does not apply"),
        ({"family": "poisson", "admissible": False}, "negative variances"),
        ({"family": "poisson", "zero": "time"}, "one-sided formula"),
        ({"family": "poisson", "zero": "~ (1 | x)"}, "groups by 'x'"),
        ({"family": "poisson", "zero": "~ offset(x)"}, "without offset"),
        ({"family": "poisson", "zero": "~ (1 + time | id)"}, "4 random effects"),
        ({"family": "censored"}, "needs bounds="),
        ({"family": "censored", "bounds": [3, 0]}, "increasing pair"),
        ({"family": "ordinal", "fix": {"Intercept": 1}}, "last class's intercept is 0"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(gm.FormulaError, match=message):
        gm.fit("count ~ time + (1 + time | id)", simulate_outcomes(), **options)


def test_outcome_may_be_constant_at_a_visit():
    data = simulate_outcomes()
    data["event"] *= data["time"] > 0
    assert gm.fit("event ~ time + (1 | id)", data, family="binomial").converged


def test_declared_bound_is_not_a_missing_value_code():
    data = simulate_outcomes()
    data["grade"] = data["grade"].mask(data["id"] < 3, 99)
    assert gm.fit("grade ~ time + (0 | id)", data, family="censored", bounds=[0, 99]).n_obs == len(data)


def test_ordered_labels_give_the_fit_of_their_codes(tmp_path):
    data = simulate_outcomes()
    data["grade"] = pd.Categorical.from_codes(data["grade"], LEVELS, ordered=True)
    fit = gm.fit(MODELS["ordinal"], data)
    assert fit.loglik == pytest.approx(fit_model("ordinal").loglik)
    assert "none < mild < moderate < severe" in str(fit.summary())
    assert list(fit.simulate(seed=1)["grade"].cat.categories) == LEVELS
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(gm.load(tmp_path / "fit.json").classify(data), fit.posterior)
    with pytest.raises(gm.DataError, match="have no order"):
        gm.fit(MODELS["ordinal"], data.astype({"grade": str}))


@pytest.mark.parametrize("values", [["no", "yes"], [False, True]])
def test_second_of_two_labels_is_the_event(values):
    data, formula = simulate_outcomes(), "event ~ time + (1 | id), family='binomial'"
    fit = gm.fit(formula, data.assign(event=np.array(values)[data["event"]]))
    pd.testing.assert_frame_equal(fit.params, gm.fit(formula, data).params)


@pytest.mark.parametrize(
    ("formula", "structures"),
    [
        ("count ~ time + (0 | id) | class(2), family='poisson'", None),
        ("count ~ time + (1 | id) | class(2), family='poisson'", ["equal", "2A"]),
        ("overdispersed ~ time + (0 | id) | class(2), family='negbin'", ["equal", "2B", "2C", "1C"]),
    ],
)
def test_auto_tries_the_structures_that_the_family_has(formula, structures):
    fit = gm.fit(formula, simulate_outcomes(), starts=6)
    assert structures == (None if fit.structures is None else list(fit.structures.index))


@each_model
def test_predictions_average_over_the_random_effects(name):
    fit, data = fit_model(name), simulate_outcomes()
    curves, design = fit.predict(data, bands=True), fit.members.design.select_subjects(np.arange(3))
    expected = oracle.compute_class_means(design, fit.params["estimate"], 2)
    np.testing.assert_allclose(curves["c2"].iloc[design.rows], expected, rtol=1e-7)
    assert ((curves["c1_lower"] < curves["c1"]) & (curves["c1"] < curves["c1_upper"])).all()
    assert curves["c1_lower"].min() > data[fit.model.spec.outcome].min()
    assert curves["c1"].mean() < curves["c2"].mean()


@each_model
def test_link_scale_is_the_linear_predictor(name):
    fit = fit_model(name)
    curves = fit.predict({"time": [0, 2], "exposure": [1, 1], "trials": [1, 1]}, bands=True, scale="link")
    coefficients = fit.fixef().loc[["Intercept", "time"]]
    np.testing.assert_allclose(curves[["c1", "c2"]], [[1, 0], [1, 2]] @ coefficients, atol=1e-10)
    assert curves["c1_upper"][0] == pytest.approx(fit.params.loc["c1.Intercept", "upper"], rel=1e-6)


@each_model
def test_simulated_outcomes_and_pearson_residuals_have_the_fitted_moments(name):
    fit, data = fit_model(name), simulate_outcomes()
    simulated = np.mean([fit.simulate(seed=seed)[fit.model.spec.outcome].mean() for seed in range(30)])
    assert simulated == pytest.approx(fit.predict(data).mean() @ fit.shares, rel=0.06)
    assert 0.8 < fit.residuals(scaled=True).std() < 1.05
    assert list(fit.ranef()) == list(fit.model.coding.z_names)


@each_model
def test_saved_fit_has_the_same_summary_and_results(name, tmp_path):
    fit = fit_model(name)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = gm.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert "Family: " in str(loaded.summary())
    assert json.dumps(loaded.to_dict()) == json.dumps(fit.to_dict())
    assert loaded.to_dict()["family"] == name
    pd.testing.assert_series_equal(loaded.fitted(), fit.fitted())


def test_update_to_another_family_clears_options_that_do_not_apply():
    fit = gm.fit("inflated ~ time + (0 | id)", simulate_outcomes(), family="poisson", zero="~ 1")
    assert "zero.Intercept" in fit.update(family="negbin").params.index
    assert list(fit.update(family="gaussian").params.index) == ["Intercept", "time", "resid"]
