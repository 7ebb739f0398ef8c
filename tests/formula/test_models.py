"""Fitted models against lme4, and offsets, constants and logical columns in the methods of a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import growthmix as gm

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")


def simulate_data():
    rng = np.random.default_rng(3)
    subject, time = np.repeat(np.arange(80), 6), np.tile(np.arange(6.0), 80)
    effects = rng.multivariate_normal([0, 0, 0], [[1, 0, 0], [0, 1, 0.7], [0, 0.7, 1]], 80)[subject]
    dose, centered = rng.uniform(1, 4, 480), time - 2.5
    y = effects[:, 0] + 0.4 * effects[:, 1] * centered + 0.2 * effects[:, 2] * (centered**2 - 3) + dose
    return pd.DataFrame(
        {
            "id": subject,
            "time": time,
            "y": y + 6 * (subject < 30) + rng.normal(size=480),
            "dose": dose,
            "treated": subject % 2 == 0,
            "late": time > 2,
            "phase": np.array(["a", "b", "c"])[time.astype(int) // 2],
        }
    )


DATA = simulate_data()
MIXTURE = {"var": "equal", "starts": 10, "threads": 1}


def fit_model(terms, data=DATA, **options):
    return gm.fit(f"y ~ {terms}", data, **options)


# logLik(lmer(formula, DATA, REML = FALSE)) and its df, from lme4 1.1-31.
LME4 = [
    ("time + (poly(time, 2) || id)", -1002.6036, 7),
    ("time + (time + I(time^2) || id)", -1011.2588, 6),
    ("time + (phase || id)", -1020.4707, 10),
    ("time + (late || id)", -1028.7054, 7),
    ("time + (0 + phase + time || id)", -1019.6374, 10),  # optimizer = "bobyqa"
    ("treated/time + (1 | id)", -1033.9083, 6),
    ("time + offset(dose) + (time | id)", -954.6462, 6),
    ("time + offset(log(dose)) + offset(time/2) + (1 | id)", -993.6429, 4),
    ("scale(poly(time, 2)) + (1 | id)", -1034.3825, 5),
    ("time + ifelse(abs(scale(dose)) > 1.5, NA, dose) + (1 | id)", -870.2164, 5),
]


@pytest.mark.parametrize(("terms", "loglik", "parameter_count"), LME4)
def test_loglik_matches_lme4(terms, loglik, parameter_count, tmp_path):
    fit = fit_model(terms)
    redundant_count = terms in ("time + (phase || id)", "time + (late || id)")  # lme4's intercept variance
    assert (fit.loglik, fit.n_params) == (pytest.approx(loglik, abs=1e-3), parameter_count - redundant_count)
    fit.save(tmp_path / "fit.json")
    rows = DATA.loc[fit.fitted().dropna().index]
    assert_allclose(gm.load(tmp_path / "fit.json").predict(rows), fit.predict(rows))


def test_diag_makes_all_columns_uncorrelated():
    expected = fit_model("time + (time + I(time^2) || id)")
    actual = fit_model("time + diag(poly(time, 2, raw=TRUE) | id)")
    assert (actual.loglik, actual.n_params) == (pytest.approx(expected.loglik), expected.n_params)


def test_offset_equals_subtraction_from_outcome(tmp_path):
    shifted = DATA.assign(y=DATA.y - DATA.dose)
    expected = fit_model("time + (1 | id) | class(2)", shifted, **MIXTURE)
    fit = fit_model("time + offset(dose) + (1 | id) | class(2)", **MIXTURE)
    fit.save(tmp_path / "fit.json", data=True)
    for actual in (fit, gm.load(tmp_path / "fit.json")):
        assert_allclose(actual.params[["estimate", "se"]], expected.params[["estimate", "se"]], rtol=1e-6)
        assert_allclose(actual.fitted() - DATA.dose, expected.fitted(), atol=1e-6)
        assert_allclose(actual.residuals(), expected.residuals(), atol=1e-6)
        assert_allclose(actual.classify(DATA), expected.classify(shifted), atol=1e-6)
        assert_allclose(actual.simulate(seed=1).y - DATA.dose, expected.simulate(seed=1).y, atol=1e-6)
        curves = actual.predict(DATA, bands=True).sub(DATA.dose, axis=0)
        assert_allclose(curves, expected.predict(DATA, bands=True), atol=1e-6)
        forecast = actual.forecast(DATA[~DATA.late], DATA[DATA.late]).estimate - DATA.dose[DATA.late]
        assert_allclose(forecast, expected.forecast(shifted[~DATA.late], DATA[DATA.late]).estimate, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"reml": True}, {"method": "bayes", "chains": 2, "draws": 100, "warmup": 100}], ids=str
)
def test_offset_with_other_estimators(options):
    expected = fit_model("time + (1 | id)", DATA.assign(y=DATA.y - DATA.dose), **options)
    actual = fit_model("time + offset(dose) + (1 | id)", **options)
    curves = actual.predict(DATA, bands=True).sub(DATA.dose, axis=0)
    assert_allclose(curves, expected.predict(DATA, bands=True), atol=1e-6)


def test_offset_with_multiple_imputation():
    incomplete = DATA.assign(y=(DATA.y + 50 * DATA.dose).mask(DATA.index % 7 == 0))
    terms = "treated/time + offset(51*dose) + (1 | id)"
    expected, actual = fit_model(terms, incomplete), fit_model(terms, incomplete, missing="mi", imputations=5)
    assert list(actual.params.index) == list(expected.params.index)
    assert (abs(actual.params.estimate - expected.params.estimate) < expected.params.se).all()


def test_imputation_omits_rows_on_which_a_term_is_na():
    incomplete = DATA.assign(y=DATA.y.mask(DATA.index % 7 == 0), site=DATA.id % 5)
    fit = fit_model("time + ifelse(site == 4, NA, site) + (1 | id)", incomplete, missing="mi", imputations=3)
    assert fit.n_subjects == 64


def test_offset_model_is_nested_in_model_with_coefficient():
    test = gm.anova(fit_model("time + offset(dose) + (1 | id)"), fit_model("time + dose + (1 | id)"))
    assert test.df == 1


@pytest.mark.parametrize(
    "terms",
    [
        "time - offset(dose)",
        "time:offset(dose)",
        "time + (offset(dose) | id)",
        "time | class(2, ~ offset(dose))",
    ],
)
def test_misplaced_offset_is_rejected(terms):
    with pytest.raises(gm.FormulaError, match="added to the fixed terms"):
        fit_model(terms)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_logical_column_in_interaction_has_both_levels(dtype):
    fit = fit_model("treated/time + (1 | id)", DATA.astype({"treated": dtype}))
    assert list(fit.params.index[:4]) == ["Intercept", "treated", "treatedFALSE:time", "treatedTRUE:time"]
    curves = fit.predict({"treated": [0, 0.5, 1], "time": 3}).c1
    assert curves[1] == pytest.approx(curves.mean())
    assert curves[2] == pytest.approx(fit.predict({"treated": [True], "time": [3]}).c1[0])


@pytest.mark.parametrize("name", ["pi", "T", "NA"])
def test_column_takes_precedence_over_constant(name):
    actual = fit_model(f"time + I({name}*time) + (1 | id)", DATA.rename(columns={"dose": name}))
    assert actual.loglik == pytest.approx(fit_model("time + I(dose*time) + (1 | id)").loglik)


def test_constant_is_frozen_for_new_data_and_updates():
    fit = fit_model("time + sin(pi*time/4)")
    assert_allclose(fit.predict({"time": [1], "pi": [7]}), fit.predict({"time": [1]}))
    assert fit.update("y ~ time + cos(pi*time/4)").n_params == fit.n_params
    with pytest.raises(gm.DataError, match="no column 'pi'"):
        fit_model("time + pi")


def test_constants_in_population_and_three_step_analysis():
    params = {"Intercept": 0, "cos(pi * time)": 5, "resid": 1e-4}
    sample = gm.Population("y ~ cos(pi*time) + (0 | id)", params, times=[0, 1, 2]).sample(2, seed=1)
    assert_allclose(sample.y, [5, -5, 5] * 2, atol=0.1)
    fit = fit_model("time + (1 | id) | class(2)", **MIXTURE)
    actual, expected = (fit.predictors(terms, DATA) for terms in ("~ ifelse(treated, T, F)", "~ treated"))
    assert_allclose(actual.params.estimate, expected.params.estimate)


def test_spline_extrapolation_warns_and_then_raises():
    fit = fit_model("bs(time, 4) + (1 | id)")
    with pytest.warns(gm.DataWarning, match="from 0 to 5"):
        fit.predict({"time": [5.5]})
    with pytest.raises(gm.DataError, match=r"ns\(\)"):
        fit.predict({"time": [-8]})
    with pytest.raises(gm.DataError, match=r"ns\(\)"):
        fit.classify(DATA.assign(time=DATA.time * 4))


@pytest.mark.filterwarnings("error")
def test_spline_does_not_warn_in_fitted_range():
    fit = fit_model("bs(time, Boundary.knots=c(2, 3)) + (1 | id)")
    assert_allclose(fit.predict(DATA).c1, fit.fitted(random=False))


def test_length_limit_applies_to_text_as_written(tmp_path):
    fit = fit_model("time" + "+time" * 3900)
    fit.save(tmp_path / "fit.json")
    assert gm.load(tmp_path / "fit.json").loglik == pytest.approx(fit_model("time").loglik)
